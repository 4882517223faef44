//! Who waits for a download. Its policy is theirs, joined, and changes as they come and go.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::fetch::{Policy, Requester};

pub(super) struct Followers {
    wishes: Mutex<Wishes>,
    policy: watch::Sender<Arc<Policy>>,
}

#[derive(Default)]
struct Wishes {
    /// A client that leaves is likely to be back, so the download goes on for it.
    of_clients: Option<Policy>,
    of_commands: Vec<(u64, Policy)>,
    last_number: u64,
}

/// A command's place among the followers. Its wishes go when this is dropped.
pub(super) struct Seat {
    followers: Arc<Followers>,
    number: u64,
}

impl Followers {
    pub(super) fn new(first: Policy) -> (Arc<Self>, Option<Seat>) {
        let policy = watch::Sender::new(Arc::new(first.clone()));
        let followers = Arc::new(Self { wishes: Mutex::default(), policy });
        let seat = followers.add(first);
        (followers, seat)
    }

    pub(super) fn policy(&self) -> watch::Receiver<Arc<Policy>> {
        self.policy.subscribe()
    }

    /// This is final, since the download may already be stopping.
    pub(super) fn have_all_left(&self) -> bool {
        self.policy.borrow().requesters.is_empty()
    }

    pub(super) fn add(self: &Arc<Self>, wish: Policy) -> Option<Seat> {
        let mut wishes = self.wishes.lock();
        if self.have_all_left() {
            return None;
        }
        let mut seat = None;
        if wish.requesters.contains(&Requester::Operator) {
            wishes.last_number += 1;
            let number = wishes.last_number;
            wishes.of_commands.push((number, wish));
            seat = Some(Seat { followers: Arc::clone(self), number });
        } else if let Some(of_clients) = &mut wishes.of_clients {
            of_clients.join(&wish);
        } else {
            wishes.of_clients = Some(wish);
        }
        self.publish(&wishes);
        seat
    }

    fn publish(&self, wishes: &Wishes) {
        let mut all = wishes.of_clients.iter().chain(wishes.of_commands.iter().map(|(_, wish)| wish));
        let mut joined = match all.next() {
            Some(first) => first.clone(),
            None => Policy { requesters: Vec::new(), ..Policy::clone(&self.policy.borrow()) },
        };
        for wish in all {
            joined.join(wish);
        }
        self.policy.send_replace(Arc::new(joined));
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut wishes = self.followers.wishes.lock();
        wishes.of_commands.retain(|(number, _)| *number != self.number);
        self.followers.publish(&wishes);
    }
}
