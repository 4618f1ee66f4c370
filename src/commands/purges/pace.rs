//! How fast a scan goes: it takes half of the time that clients leave, and a little in any case.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use crate::engine::Ms;

const SLICE: Duration = Duration::from_micros(700);
const LEAST_SHARE: f64 = 0.03;

#[derive(Default)]
pub struct Pace {
    pub rests_until: Ms,
    /// When the last slice ended, and the server thread's CPU time then.
    rest: Option<(Instant, Duration)>,
}

impl Pace {
    /// Calls `step` for one slice, or until it has no more to do.
    pub fn work(&mut self, now: Ms, mut step: impl FnMut() -> bool) {
        let busy = self.rest.map_or(0.0, |(since, cpu)| {
            cpu_time()
                .saturating_sub(cpu)
                .div_duration_f64(since.elapsed())
        });
        let began = Instant::now();
        while step() && began.elapsed() < SLICE {}
        let share = ((1.0 - busy) / 2.0).max(LEAST_SHARE);
        self.rests_until = now + SLICE.div_f64(share).as_millis() as Ms;
        self.rest = Some((Instant::now(), cpu_time()));
    }
}

fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}
