use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};

fn sums(criterion: &mut Criterion) {
    let work: u64 = env!("WORK").parse().expect("WORK is a number");
    let mut group = criterion.benchmark_group("sum");
    for name in ["short", "a name that is longer than the sixty-four characters that a folder may have"] {
        group.bench_function(name, |bencher| bencher.iter(|| (0..work).map(black_box).sum::<u64>()));
    }
}

criterion_group!(benches, sums);
criterion_main!(benches);
