//! The host's end of `Packet` in collective.cuh: an f64 in two words, each with the epoch in its upper half.

use std::sync::atomic::{AtomicU64, Ordering};

pub fn send(packet: &[AtomicU64; 2], value: f64, epoch: u32) {
    for (word, half) in packet.iter().zip([value.to_bits() as u32, (value.to_bits() >> 32) as u32]) {
        word.store(u64::from(epoch) << 32 | u64::from(half), Ordering::Relaxed);
    }
}

/// The value, once both halves are of this epoch.
pub fn receive(packet: &[AtomicU64; 2], epoch: u32) -> Option<f64> {
    let [low, high] = packet.each_ref().map(|word| word.load(Ordering::Relaxed));
    ([low >> 32, high >> 32] == [u64::from(epoch); 2]).then(|| f64::from_bits(high << 32 | u64::from(low as u32)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_bits_arrive_whole_and_only_in_their_epoch(bits: u64, epoch: u32, torn in 0usize..2) {
            let (packet, next) = (Default::default(), Default::default());
            send(&packet, f64::from_bits(bits), epoch);
            prop_assert_eq!(receive(&packet, epoch).map(f64::to_bits), Some(bits));
            prop_assert_eq!(receive(&packet, epoch.wrapping_add(1)), None);

            send(&next, 1.0, epoch.wrapping_add(1));
            packet[torn].store(next[torn].load(Ordering::Relaxed), Ordering::Relaxed);
            prop_assert_eq!(receive(&packet, epoch).or(receive(&packet, epoch.wrapping_add(1))), None);
        }
    }
}
