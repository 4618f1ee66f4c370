//! What one reply to a listener takes out of its inbox.

use std::rc::Rc;

use foldhash::HashMap;

use super::{
    InboxId, Inboxes,
    inbox::{Offer, SlipId, SlipState},
};
use crate::engine::{
    answer::Answer,
    ids::ClientId,
    inbox::{Notice, TicketText},
    time::Ms,
};

// A reply takes no further letter once it has this much, and the listener comes back for the rest.
pub const MAX_BYTES: usize = 4 << 20;
const MAX_TICKETS: usize = 16_384;
const MAX_KEYS: usize = 4096;
/// From this size, a copy for each of a crowd's repeats is worth avoiding, for so long.
const LARGE: usize = 16 << 10;
const ON_ITS_WAY: Ms = 500;

impl Inboxes {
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
