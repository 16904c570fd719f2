//! Holds every format, on every instruction set, to plain arithmetic.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use pulp::{Simd, WithSimd};
use quartet_campaign::workload::cg::{Algorithm, Candidate, Fixture, Preconditioner, Scope};

use super::diagonals::{self, Diagonals};
use super::slices::Slices;
use super::square::Square;
use super::tiles::Tiles;
use super::*;
use crate::cg::candidates::Runner;
use crate::cg::machine::{Machine, instruction_sets};
use crate::cg::policy::{Policy, Status};
use crate::cg::system::{Matrix, System, norm};
use crate::cg::team::{Member, Part, Team};

const POLICY: Policy =
    Policy { algorithm: Algorithm::Standard, rtol: 1e-10, atol: 0.0, maxiter: 2000, residual_refresh: 7 };

/// One machine for each instruction set. Its helpers share a CPU, since only their arithmetic is tested.
fn machines(threads: usize) -> impl Iterator<Item = Machine> {
    let cpus = vec![quartet_host::affinity::current().unwrap()[0]; threads - 1];
    instruction_sets()
        .into_iter()
        .map(move |set| Machine { team: Team::with_helpers(&cpus).unwrap(), ..Machine::single(set) })
}

fn problem<'a>(system: &'a System, machine: &'a Machine) -> Problem<'a> {
    Problem {
        system,
        machine,
        policy: POLICY,
        preconditioner: Preconditioner::None,
        fused: true,
        scope: Scope::Prepared,
        device_scalars: false,
    }
}

fn formats(matrix: &Matrix) -> Vec<Format<'_>> {
    let csr = matrix.csr();
    let mut formats = vec![
        Format::Diagonals(Diagonals::new(csr, &diagonals::offsets(csr))),
        Format::Slices(Slices::new(csr)),
        Format::Square(Square::new(matrix)),
        Format::Tiles(Tiles::packed(matrix)),
    ];
    if let Matrix::Dense(dense) = matrix {
        formats.push(Format::Tiles(Tiles::in_place(matrix, dense)));
    }
    formats
}

/// Uses the whole team, however small the matrix.
fn prepare<'a>(problem: Problem<'a>, format: Format<'a>) -> Prepared<'a> {
    Prepared { crew: problem.machine.team.crew(usize::MAX), ..Prepared::with_format(problem, format) }
}

fn product(prepared: &Prepared, x: &[f64], backward: bool) -> Vec<f64> {
    struct Multiply<'a>(&'a Format<'a>, Member<'a>, [Part<'a>; 7], bool);

    impl WithSimd for Multiply<'_> {
        type Output = f64;

        fn with_simd<S: Simd>(self, simd: S) -> f64 {
            let Self(format, mut member, [_, mut x, _, mut y, _, _, mut scratch], backward) = self;
            y.own().fill(f64::NAN);
            scratch.own().fill(f64::NAN);
            format.multiply(simd, &mut member, [&mut x, &mut y, &mut scratch], backward)
        }
    }

    let (format, arch, mut workspace) = (&prepared.format, prepared.problem.machine.arch, Workspace::new(prepared));
    let vectors = workspace.carve(prepared);
    format.arrange(x, &mut vectors[1].0[format.margin()..]);
    let curvature =
        prepared.crew.run(vectors, |member, parts| arch.dispatch(Multiply(format, member, parts, backward)));
    let (mut y, ordered) = (x.to_vec(), &*workspace.carve(prepared)[3].0);
    assert!(ordered[x.len()..].iter().all(|&padding| padding == 0.0));
    format.restore(ordered, &mut y);
    assert_close(&[curvature], &[x.iter().zip(&y).map(|(x, y)| x * y).sum()], 1e-12);
    y
}

/// Diagonally dominant, with any pattern from a bare diagonal to a full square.
fn systems() -> impl Strategy<Value = System> {
    let entries = prop::collection::vec((any::<u16>(), any::<u16>(), -1.0..1.0), 0..600);
    let scale = prop::sample::select(vec![1e-60, 1.0, 1e60]);
    (prop::collection::vec(0.1..1.0, 1..90), entries, scale).prop_map(|(rhs, entries, scale)| {
        let size = rhs.len();
        let mut values = vec![0.0; size * size];
        for (row, column, value) in entries {
            let (row, column) = (usize::from(row) % size, usize::from(column) % size);
            values[row * size + column] = scale * value;
            values[column * size + row] = scale * value;
        }
        for (index, row) in values.chunks_mut(size).enumerate() {
            row[index] = row.iter().map(|value: &f64| value.abs()).sum::<f64>() + scale;
        }
        System { matrix: Matrix::dense(size, |rows| rows.copy_from_slice(&values)), rhs }
    })
}

fn assert_close(found: &[f64], expected: &[f64], tolerance: f64) {
    let error = norm(&Vec::from_iter(found.iter().zip(expected).map(|(found, expected)| found - expected)));
    assert!(error <= tolerance * norm(expected), "{found:?} is not {expected:?}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_format_multiplies_like_a_plain_loop(system in systems().no_shrink(), threads in 1..4usize, backward: bool) {
        let expected = system.matrix.multiply(&system.rhs);
        for machine in machines(threads) {
            for format in formats(&system.matrix) {
                assert_close(&product(&prepare(problem(&system, &machine), format), &system.rhs, backward), &expected, 1e-14);
            }
        }
    }

    #[test]
    fn every_variant_takes_the_steps_of_the_control(
        system in systems().no_shrink(),
        threads in prop::sample::select(vec![1, 1, 1, 2]),
        (algorithm, preconditioner) in prop::sample::select(vec![
            (Algorithm::Standard, Preconditioner::None),
            (Algorithm::Standard, Preconditioner::Jacobi),
            (Algorithm::Explicit, Preconditioner::None),
        ]),
        fused: bool,
    ) {
        let policy = Policy { algorithm, maxiter: 5, residual_refresh: 3, ..POLICY };
        for machine in machines(threads) {
            let problem = Problem { policy, preconditioner, fused, ..problem(&system, &machine) };
            let mut control = Runner::new(Candidate::SprsOut, problem).unwrap();
            let expected = control.call();
            for format in formats(&system.matrix) {
                let mut native = Native::new(prepare(problem, format));
                let [mut first, mut second] = [f64::NAN, 1.0].map(|junk| vec![junk; system.rhs.len()]);
                assert_eq!([native.solve(&system.rhs, &mut first), native.solve(&system.rhs, &mut second)], [expected; 2]);
                assert_eq!(first, second);
                assert_close(&first, control.answer().unwrap(), 1e-9);
            }
        }
    }
}

#[test]
fn large_matrices_multiply_like_a_plain_loop() {
    let dense = System::generate(Fixture::named("dense-1111").unwrap(), 1);
    for machine in machines(2) {
        for format in formats(&dense.matrix) {
            let prepared = prepare(problem(&dense, &machine), format);
            for backward in [false, true] {
                assert_close(&product(&prepared, &dense.rhs, backward), &dense.matrix.multiply(&dense.rhs), 1e-14);
            }
        }
    }
    let system = System::generate(Fixture::named("scaled-poisson-3d-41").unwrap(), 1);
    let (csr, expected) = (system.matrix.csr(), system.matrix.multiply(&system.rhs));
    assert!(csr.rows() > 1 << 16);
    for machine in machines(2) {
        for format in
            [Format::Slices(Slices::new(csr)), Format::Diagonals(Diagonals::new(csr, &diagonals::offsets(csr)))]
        {
            assert_close(&product(&prepare(problem(&system, &machine), format), &system.rhs, false), &expected, 1e-14);
        }
    }
}

#[test]
fn a_scattered_matrix_is_gathered_without_changing_its_product() {
    // Row i is linked to row −i, far away, so there are many small components.
    let size = 6001;
    let csr = crate::cg::system::assemble(size, |row| {
        let mut entries = vec![(row, 2.0 + row as f64)];
        entries.extend((row > 0).then_some((size - row, -1.0)));
        entries.sort_by_key(|entry| entry.0);
        entries.into_iter()
    });
    let slices = Slices::new(&csr);
    assert!(slices.order().take(8).any(|row| row > size / 2));
    let system = System { matrix: Matrix::Sparse(csr), rhs: (0..size).map(|row| (row % 17) as f64).collect() };
    let machine = machines(3).next().unwrap();
    let found = product(&prepare(problem(&system, &machine), Format::Slices(slices)), &system.rhs, false);
    assert_close(&found, &system.matrix.multiply(&system.rhs), 1e-14);
}

#[test]
fn the_format_follows_the_fill() {
    let generated = |name| System::generate(Fixture::named(name).unwrap(), 1).matrix;
    let grid = generated("poisson-23");
    let shuffle = |index: usize| (index * 101 + index * index * 23) % 529;
    let shuffled = crate::cg::system::assemble(529, |row| {
        let grid = &grid;
        (0..529).map(move |column| (column, grid.get(shuffle(row), shuffle(column))))
    });
    let full = generated("dense-100").csr().clone();
    let machine = machines(1).next().unwrap();
    for (matrix, format) in [(grid, "diagonals"), (Matrix::Sparse(shuffled), "slices"), (Matrix::Sparse(full), "tiles")]
    {
        let system = System { rhs: vec![1.0; matrix.size()], matrix };
        let mut runner = Runner::new(Candidate::Native, problem(&system, &machine)).unwrap();
        assert_eq!((runner.call().solver_status, runner.setup.format.as_str()), (Status::Converged, format));
    }
}

#[test]
fn a_prepared_solve_allocates_nothing() {
    let system = System::generate(Fixture::named("dense-40").unwrap(), 1);
    for machine in [1, 2].into_iter().flat_map(machines) {
        for format in formats(&system.matrix) {
            let jacobi = Problem { preconditioner: Preconditioner::Jacobi, ..problem(&system, &machine) };
            let (mut native, mut x) = (Native::new(prepare(jacobi, format)), vec![0.0; 40]);
            let solve = || assert_eq!(native.solve(&system.rhs, &mut x).solver_status, Status::Converged);
            assert_eq!(allocation_counter::measure(solve).count_total, 0);
        }
    }
}
