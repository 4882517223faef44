//! Whose turn it is at one source, for one class of download. It only counts: waking is the scheduler's business.

use std::collections::{HashMap, VecDeque};

use crate::telemetry::Client;

pub(crate) const MOST_WAITING: usize = 1_024;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Requester {
    Client(Client),
    /// A seed, another command, or the server's own background work.
    Operator,
}

pub(super) type Ticket = u64;

/// Where a ticket joins its requester's line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Back,
    /// For a download that has readers already. It is never refused.
    Front,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Granted,
    Refused,
}

pub(super) struct Lane {
    turns: usize,
    running: HashMap<Ticket, Requester>,
    /// Who is waiting, in rotation. No line is empty.
    lines: VecDeque<Line>,
}

struct Line {
    requester: Requester,
    tickets: VecDeque<(Ticket, Place)>,
}

impl Lane {
    pub(super) fn new(turns: usize) -> Self {
        Self { turns, running: HashMap::new(), lines: VecDeque::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.running.is_empty() && self.lines.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.running.len() >= self.turns
    }

    /// Returns the tickets that this decides: perhaps this one, and perhaps one that loses its place to it.
    pub(super) fn enter(&mut self, ticket: Ticket, requester: &Requester, place: Place) -> Vec<(Ticket, Verdict)> {
        let own = self.lines.iter().position(|line| line.requester == *requester).unwrap_or_else(|| {
            self.lines.push_back(Line { requester: requester.clone(), tickets: VecDeque::new() });
            self.lines.len() - 1
        });
        match place {
            Place::Back => self.lines[own].tickets.push_back((ticket, place)),
            Place::Front => self.lines[own].tickets.push_front((ticket, place)),
        }
        let mut verdicts = self.grant_free_turns();
        verdicts.extend(self.shed(requester).map(|ticket| (ticket, Verdict::Refused)));
        verdicts
    }

    /// Ends a turn, or a wait for one. Returns the tickets that get a turn by it.
    pub(super) fn leave(&mut self, ticket: Ticket) -> Vec<(Ticket, Verdict)> {
        if self.running.remove(&ticket).is_none() {
            for line in &mut self.lines {
                line.tickets.retain(|(waiting, _)| *waiting != ticket);
            }
            self.lines.retain(|line| !line.tickets.is_empty());
        }
        self.grant_free_turns()
    }

    fn turns_of(&self, requester: &Requester) -> usize {
        self.running.values().filter(|running| *running == requester).count()
    }

    /// A long seed leaves a quarter of the turns free, so that a client need not wait for one of its downloads to end.
    fn may_have_another(&self, requester: &Requester) -> bool {
        let for_operator = (self.turns - self.turns.div_ceil(4)).max(1);
        *requester != Requester::Operator || self.turns_of(requester) < for_operator
    }

    /// A turn goes to whoever has the fewest, and among equals to whoever was last served the longest ago.
    fn grant_free_turns(&mut self) -> Vec<(Ticket, Verdict)> {
        let mut verdicts = Vec::new();
        while !self.is_full() {
            let eligible = self.lines.iter().enumerate().filter(|(_, line)| self.may_have_another(&line.requester));
            let next = eligible.min_by_key(|(_, line)| self.turns_of(&line.requester)).map(|(at, _)| at);
            let Some(mut line) = next.and_then(|at| self.lines.remove(at)) else { break };
            if let Some((ticket, _)) = line.tickets.pop_front() {
                self.running.insert(ticket, line.requester.clone());
                verdicts.push((ticket, Verdict::Granted));
            }
            if !line.tickets.is_empty() {
                self.lines.push_back(line);
            }
        }
        verdicts
    }

    /// If too many wait, takes out the last of the longest line of a client. Of equal lines, the newcomer's.
    fn shed(&mut self, newcomer: &Requester) -> Option<Ticket> {
        let is_a_clients = |line: &Line| line.requester != Requester::Operator;
        let waiting: usize = self.lines.iter().filter(|line| is_a_clients(line)).map(|line| line.tickets.len()).sum();
        if waiting <= MOST_WAITING {
            return None;
        }
        let may_lose = |line: &&mut Line| is_a_clients(line) && matches!(line.tickets.back(), Some((_, Place::Back)));
        let candidates = self.lines.iter_mut().filter(may_lose);
        let longest = candidates.max_by_key(|line| (line.tickets.len(), line.requester == *newcomer))?;
        let (ticket, _) = longest.tickets.pop_back()?;
        self.lines.retain(|line| !line.tickets.is_empty());
        Some(ticket)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn client(number: u8) -> Requester {
        Requester::Client(std::net::IpAddr::from([192, 0, 2, number]).into())
    }

    #[test]
    fn a_turn_goes_to_the_client_that_has_none() {
        let mut lane = Lane::new(2);
        for ticket in 0..4 {
            lane.enter(ticket, &client(1), Place::Back);
        }
        lane.enter(4, &client(2), Place::Back);
        assert_eq!(lane.leave(0), [(4, Verdict::Granted)]);
        assert_eq!(lane.leave(1), [(2, Verdict::Granted)]);
    }

    #[test]
    fn a_long_seed_leaves_clients_a_turn() {
        let mut lane = Lane::new(8);
        let granted = (0..5_000).flat_map(|ticket| lane.enter(ticket, &Requester::Operator, Place::Back)).count();
        assert_eq!(granted, 6);
        assert_eq!(lane.enter(5_000, &client(1), Place::Back), [(5_000, Verdict::Granted)]);
    }

    #[test]
    fn a_full_queue_refuses_the_client_that_filled_it_and_no_other() {
        let mut lane = Lane::new(1);
        let last = MOST_WAITING as u64;
        for ticket in 0..=last {
            lane.enter(ticket, &client(1), Place::Back);
        }
        assert_eq!(lane.enter(last + 1, &client(1), Place::Back), [(last + 1, Verdict::Refused)]);
        assert_eq!(lane.enter(last + 2, &client(2), Place::Back), [(last, Verdict::Refused)]);
        assert_eq!(lane.enter(last + 3, &client(1), Place::Front), [(last - 1, Verdict::Refused)]);
        assert_eq!(lane.leave(0), [(last + 3, Verdict::Granted)]);
    }

    /// What the holders of tickets know.
    #[derive(Default)]
    struct Holders {
        waiting: BTreeSet<Ticket>,
        running: BTreeSet<Ticket>,
    }

    impl Holders {
        fn hear(&mut self, verdicts: Vec<(Ticket, Verdict)>) {
            for (ticket, verdict) in verdicts {
                assert!(self.waiting.remove(&ticket), "{ticket} was decided twice");
                if verdict == Verdict::Granted {
                    self.running.insert(ticket);
                }
            }
        }

        fn leave(&mut self, lane: &mut Lane, ticket: Ticket) {
            self.waiting.remove(&ticket);
            self.running.remove(&ticket);
            self.hear(lane.leave(ticket));
        }
    }

    #[test]
    fn every_waiter_is_served_or_refused_and_nothing_is_held_once_all_have_left() {
        for seed in 0..30 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let turns = rng.usize(1..9);
            let mut lane = Lane::new(turns);
            let mut holders = Holders::default();
            for ticket in 0..rng.u64(10..3_000) {
                let requester = match rng.u8(..6) {
                    0 => Requester::Operator,
                    number => client(number),
                };
                let place = if rng.u8(..20) == 0 { Place::Front } else { Place::Back };
                holders.waiting.insert(ticket);
                holders.hear(lane.enter(ticket, &requester, place));
                match rng.u8(..8) {
                    0 => holders.leave(&mut lane, rng.u64(..=ticket)),
                    1 => holders.leave(&mut lane, holders.running.first().copied().unwrap_or(ticket)),
                    _ => {}
                }
                assert!(holders.running.len() <= turns, "seed {seed}");
                let a_client_waits = lane.lines.iter().any(|line| line.requester != Requester::Operator);
                assert!(!a_client_waits || holders.running.len() == turns, "seed {seed}: a turn is unused");
            }

            // However long the other lines are, a newcomer waits for at most one turn of each requester.
            let newcomer = u64::MAX;
            holders.waiting.insert(newcomer);
            holders.hear(lane.enter(newcomer, &client(99), Place::Back));
            let mut turns_ended = 0;
            while let Some(&ticket) = holders.running.first() {
                turns_ended += usize::from(holders.waiting.contains(&newcomer));
                holders.leave(&mut lane, ticket);
            }
            assert!(turns_ended <= 7, "seed {seed}: the newcomer waited for {turns_ended} turns");
            assert!(holders.waiting.is_empty() && lane.is_empty(), "seed {seed}");
        }
    }
}
