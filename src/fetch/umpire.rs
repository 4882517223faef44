//! When a lagging attempt gets a second one beside it, the *hedge*, and when that has had its chance.
//!
//! It hears an alarm for each `--stall-timeout` in which the lead was silent or slow, and does no I/O.

/// The longest wait between two hedges, in alarms.
const LONGEST_REST: u32 = 32;

/// The bytes that each attempt has brought.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    pub(super) lead: u64,
    pub(super) hedge: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ruling {
    KeepHedge,
    /// Ends the hedge, if there is one.
    Rest,
    /// Starts a hedge, in place of any other.
    NewHedge,
}

pub(super) struct Umpire {
    /// `None` while there is no hedge.
    trial: Option<Trial>,
    /// How many alarms to let pass before the next hedge. A narrow link gains nothing from one.
    rest: u32,
    next_rest: u32,
    has_heard_alarm: bool,
}

struct Trial {
    at_last_alarm: Standing,
    was_silent: bool,
}

impl Umpire {
    pub(super) fn new() -> Self {
        Self { trial: None, rest: 0, next_rest: 1, has_heard_alarm: false }
    }

    pub(super) fn has_heard_alarm(&self) -> bool {
        self.has_heard_alarm
    }

    pub(super) fn hedge_started(&mut self, lead_bytes: u64) {
        self.trial = Some(Trial { at_last_alarm: Standing { lead: lead_bytes, hedge: 0 }, was_silent: false });
    }

    pub(super) fn hedge_ended(&mut self) {
        self.trial = None;
    }

    pub(super) fn on_alarm(&mut self, now: Standing) -> Ruling {
        self.has_heard_alarm = true;
        if let Some(trial) = self.trial.take() {
            let lead_gain = now.lead - trial.at_last_alarm.lead;
            let hedge_gain = now.hedge - trial.at_last_alarm.hedge;
            let is_silent = now.hedge == 0;
            // It stays while it is clearly catching up, and has two periods in which to answer.
            if hedge_gain > 2 * lead_gain || (is_silent && !trial.was_silent) {
                self.trial = Some(Trial { at_last_alarm: now, was_silent: is_silent });
                return Ruling::KeepHedge;
            }
            if !is_silent {
                self.rest = self.next_rest;
                self.next_rest = (2 * self.next_rest).min(LONGEST_REST);
            }
        }
        if self.rest == 0 {
            return Ruling::NewHedge;
        }
        self.rest -= 1;
        Ruling::Rest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays alarms at which the lead and any hedge have gained these many bytes.
    fn rulings(gains: impl IntoIterator<Item = (u64, u64)>) -> Vec<Ruling> {
        let mut umpire = Umpire::new();
        let mut now = Standing { lead: 0, hedge: 0 };
        let rule = |(lead_gain, hedge_gain)| {
            now.lead += lead_gain;
            now.hedge += hedge_gain;
            let ruling = umpire.on_alarm(now);
            if ruling == Ruling::NewHedge {
                umpire.hedge_started(now.lead);
                now.hedge = 0;
            }
            ruling
        };
        gains.into_iter().map(rule).collect()
    }

    #[test]
    fn a_silent_hedge_has_two_periods() {
        assert_eq!(rulings([(0, 0); 3]), [Ruling::NewHedge, Ruling::KeepHedge, Ruling::NewHedge]);
    }

    #[test]
    fn a_narrow_link_is_hedged_ever_more_rarely() {
        let hedges = rulings([(100, 100); 200]).into_iter().filter(|ruling| *ruling == Ruling::NewHedge).count();
        assert_eq!(hedges, 10);
    }

    #[test]
    fn a_hedge_that_catches_up_stays_and_a_lagging_lead_never_goes_long_without_one() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut gain = || if rng.bool() { 0 } else { rng.u64(..1_000) };
            let gains: Vec<(u64, u64)> = (0..300).map(|_| (gain(), gain())).collect();
            let mut rested = 0;
            let mut has_hedge = false;
            for (ruling, (lead_gain, hedge_gain)) in rulings(gains.clone()).into_iter().zip(gains) {
                if has_hedge && hedge_gain > 2 * lead_gain {
                    assert_eq!(ruling, Ruling::KeepHedge, "seed {seed}");
                }
                assert!(has_hedge || ruling != Ruling::KeepHedge, "seed {seed}");
                has_hedge = ruling != Ruling::Rest;
                rested = if has_hedge { 0 } else { rested + 1 };
                assert!(rested <= LONGEST_REST, "seed {seed}");
            }
        }
    }
}
