//! The kernel's notation for a set of CPUs or nodes, such as `0-3,8`.

/// Far above any machine's CPU count, and low enough that no list exhausts memory.
const MAX_IDS: usize = 1 << 16;

/// The ids in the order written. Blank text is the empty list.
pub fn parse(text: &str) -> Result<Vec<u32>, String> {
    let mut ids = Vec::new();
    if text.trim().is_empty() {
        return Ok(ids);
    }
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let range = match (first.trim().parse::<u32>(), last.trim().parse::<u32>()) {
            (Ok(first), Ok(last)) if first <= last => first..=last,
            _ => return Err(format!("{part:?} is neither a number nor a rising range; write a list like 0,2,4-7")),
        };
        ids.extend(range.take(MAX_IDS + 1));
        if ids.len() > MAX_IDS {
            return Err(format!("a list holds at most {MAX_IDS} ids"));
        }
    }
    Ok(ids)
}

/// The inverse of [`parse`], with runs written as ranges.
pub fn format(ids: &[u32]) -> String {
    let runs = ids.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_the_kernels_lists() {
        assert_eq!(parse("0-2,33-34,45\n").unwrap(), [0, 1, 2, 33, 34, 45]);
        assert_eq!(parse("\n").unwrap(), [0; 0]);
    }

    #[test]
    fn refuses_nonsense_and_huge_ranges() {
        for text in ["3-1", "1,,2", "-1", "a", "1-2-3", "0-4294967295"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn any_list_survives_a_round_trip(ids in prop::collection::vec(0u32..12, 0..20)) {
            prop_assert_eq!(parse(&format(&ids)).unwrap(), ids);
        }
    }
}
