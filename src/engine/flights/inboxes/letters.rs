//! Answers: how they are left in an inbox, and what one reply to a listener takes out.

use std::rc::Rc;

use foldhash::HashMap;

use super::{
    Address, InboxId, Inboxes,
    inbox::{Inbox, Letter, Offer, SlipId, SlipState},
};
use crate::engine::{
    answer::Answer,
    ids::{ClientId, Key},
    inbox::{Notice, TicketText},
    limits::Limits,
    time::{Ms, SECOND},
};

/// How long an answer waits for a listener.
const UNREAD_FOR: Ms = 10 * SECOND;
// A reply takes no further letter once it has this much, and the listener comes back for the rest.
const MAX_BYTES: usize = 4 << 20;
const MAX_TICKETS: usize = 16_384;
const MAX_KEYS: usize = 4096;
/// From this size, a copy for each of a crowd's repeats is worth avoiding, for so long.
const LARGE: usize = 16 << 10;
const ON_ITS_WAY: Ms = 500;

impl Inboxes {
    /// Leaves an answer for a ticket. A value that would lie here with no room for it gives way to
    /// `retry`, since the next read will most likely find it in the key.
    pub fn post(
        &mut self,
        at: Address,
        key: Key,
        (mut answer, mut value): (Answer, Option<&Rc<[u8]>>),
        limits: &Limits,
        now: Ms,
    ) {
        let id = at.inbox as usize;
        let is_last = |inbox: &Inbox, answer, value: Option<&Rc<[u8]>>| {
            inbox.letters.back().is_some_and(|last| {
                last.answer == answer
                    && last.value.as_ref().map(Rc::as_ptr) == value.map(Rc::as_ptr)
                    && last.expires_at == now + UNREAD_FOR
                    && (last.db, &*last.key) == (key.db, key.name)
            })
        };
        if !is_last(&self.all[id], answer, value) {
            if value.is_some_and(|value| !self.may_keep(&self.all[id], value.len(), limits)) {
                (answer, value) = (Answer::ASK_AGAIN, None);
            }
            if !is_last(&self.all[id], answer, value) {
                let letter = Letter {
                    db: key.db,
                    key: key.name.into(),
                    answer,
                    value: value.cloned(),
                    slips: Vec::new(),
                    expires_at: now + UNREAD_FOR,
                };
                self.charge(id, None, letter.bytes() as isize);
                self.all[id].letter_bytes += letter.bytes();
                self.all[id].letters.push_back(letter);
            }
        }
        if let Some(letter) = self.all[id].letters.back_mut() {
            letter.slips.push(at.slip);
        }
        self.set_state(at, SlipState::Unread);
    }

    /// The caller must move the slip on from `Offered`.
    pub fn next_offer(&mut self, listener: ClientId) -> Option<(Offer, TicketText)> {
        let id = self.listened_by(listener)?;
        let offer = self.all[id].offers.pop_front()?;
        let text = self.slip(offer.waiter.address?)?.text.clone();
        Some((offer, text))
    }

    /// Adds the listener's letters to `notices`, the same answers together, and ends its wait.
    pub fn take_letters(
        &mut self,
        listener: ClientId,
        may_read: impl Fn(&[u8]) -> bool,
        notices: &mut Vec<Notice>,
        now: Ms,
    ) {
        let Some(id) = self.listened_by(listener) else {
            return;
        };
        let mut positions = HashMap::default();
        let (mut bytes, mut tickets, mut keys) = (0, 0, 0);
        while bytes < MAX_BYTES
            && tickets < MAX_TICKETS
            && keys < MAX_KEYS
            && let Some(mut letter) = self.take_letter(id)
        {
            (bytes, tickets) = (bytes + letter.bytes(), tickets + letter.slips.len());
            keys += 1;
            if !may_read(&letter.key) {
                (letter.answer, letter.value) = (Answer::ASK_AGAIN, None);
            }
            let is_large = letter.value.as_ref().is_some_and(|it| it.len() >= LARGE);
            let mut lists = [None; 2];
            for &slip in &letter.slips {
                let sent = is_large.then_some((listener, now + ON_ITS_WAY));
                let Some((text, with_ttl)) = self.read_slip(id, slip, sent) else {
                    continue;
                };
                let with_ttl = with_ttl && letter.answer == Answer::Hit;
                let position = *lists[usize::from(with_ttl)].get_or_insert_with(|| {
                    let value = letter.value.as_ref().map(Rc::as_ptr);
                    let same = (
                        letter.db,
                        letter.key.clone(),
                        letter.answer,
                        value,
                        with_ttl,
                    );
                    *positions.entry(same).or_insert_with(|| {
                        notices.push(Notice {
                            db: letter.db,
                            key: letter.key.clone(),
                            answer: letter.answer,
                            value: letter.value.clone(),
                            with_ttl,
                            tickets: Vec::with_capacity(letter.slips.len()),
                        });
                        notices.len() - 1
                    })
                });
                notices[position].tickets.push(text);
            }
        }
        self.all[id].shrink();
        self.has_replied(listener, now);
    }

    pub(super) fn take_letter(&mut self, id: InboxId) -> Option<Letter> {
        let letter = self.all[id].letters.pop_front()?;
        self.charge(id, None, -(letter.bytes() as isize));
        self.all[id].letter_bytes -= letter.bytes();
        self.all[id].shrink();
        Some(letter)
    }

    /// What a blocked listener takes at once needs no room.
    fn may_keep(&self, inbox: &Inbox, bytes: usize, limits: &Limits) -> bool {
        let goes_at_once = inbox.is_woken || !inbox.blocked.is_empty();
        let free = self.free(limits).saturating_sub(bytes);
        goes_at_once && inbox.letter_bytes < MAX_BYTES
            || self.shares.allows(inbox.user, inbox.bytes + bytes, free)
    }

    /// Ends an unread slip, or keeps it as `sent` to a listener until a time. Gives its ticket,
    /// and whether that asked for `WITHTTL`.
    fn read_slip(
        &mut self,
        id: InboxId,
        slip: SlipId,
        sent: Option<(ClientId, Ms)>,
    ) -> Option<(TicketText, bool)> {
        let Some((listener, until)) = sent else {
            let slip = self.take_slip_if(id, slip, |state| state == SlipState::Unread)?;
            return Some((slip.text, slip.with_ttl));
        };
        let inbox = &mut *self.all[id];
        let kept = (inbox.slips.get_mut(&slip)).filter(|it| it.state == SlipState::Unread)?;
        kept.state = SlipState::Sent(listener);
        inbox.sent.push_back((until, slip));
        Some((kept.text.clone(), kept.with_ttl))
    }
}
