//! The order of candidates within rounds.

/// One cycle of a Williams design: each candidate takes each position, and follows each other one, equally often.
pub fn cycle(candidates: usize) -> Vec<Vec<usize>> {
    let zigzag = |position: usize| if position % 2 == 1 { position.div_ceil(2) } else { candidates - position / 2 };
    let row = |first: usize| (0..candidates).map(|position| (first + zigzag(position)) % candidates).collect();
    let mut rows: Vec<Vec<usize>> = (0..candidates).map(row).collect();
    if candidates > 1 && candidates % 2 == 1 {
        rows.extend(rows.clone().into_iter().map(|row| row.into_iter().rev().collect()));
    }
    rows
}

#[cfg(test)]
mod tests {
    #[test]
    fn positions_and_neighbours_are_balanced() {
        for count in 1..=12 {
            let rows = super::cycle(count);
            let each = rows.len() / count;
            assert_eq!(each, if count > 1 && count % 2 == 1 { 2 } else { 1 });
            for (a, b) in (0..count).flat_map(|a| (0..count).map(move |b| (a, b))) {
                assert_eq!(rows.iter().filter(|row| row[a] == b).count(), each);
                let neighbours = rows.iter().flat_map(|row| row.windows(2)).filter(|pair| **pair == [a, b]).count();
                assert_eq!(neighbours, if a == b { 0 } else { each });
            }
        }
    }
}
