//! Clock readings that mean the same in every process of a machine.

use rustix::time::{ClockId, clock_gettime};

pub fn monotonic_ns() -> u64 {
    read_ns(ClockId::Monotonic)
}

pub(crate) fn read_ns(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
