//! What a follower's changes mean for the gates.

use super::{
    Engine, Key,
    followers::{Caller, Refusal},
};

impl Engine {
    pub fn claim_follower(
        &mut self,
        name: Key,
        prefixes: Vec<Box<[u8]>>,
        caller: Caller,
    ) -> Result<(), Refusal> {
        let given_up = self.followers.claim(name, prefixes, caller)?;
        self.stop_following(name.db, &given_up);
        Ok(())
    }

    /// Says whether there was one.
    pub fn drop_follower(&mut self, name: Key, caller: Caller) -> Result<bool, Refusal> {
        let dropped = self.followers.remove(name, caller)?;
        if let Some(follower) = &dropped {
            self.stop_following(name.db, &follower.progress.prefixes);
        }
        Ok(dropped.is_some())
    }

    /// No gate so far will hear of the rows that their follower had yet to see.
    fn stop_following(&mut self, db: u32, prefixes: &[Box<[u8]>]) {
        for name in prefixes {
            self.gates.exempt(Key { db, name });
        }
    }
}
