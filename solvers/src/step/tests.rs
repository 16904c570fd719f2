//! The harness, held to account with an engine that is wrong on purpose.

use std::io;

use quartet_campaign::machine::placement;
use quartet_campaign::workload::step::Shape;

use super::engine::{Action, Build, Engine};
use super::model::Model;
use super::seat::Boundary;
use super::stepper::Stepper;
use super::{native, receipt, team};

const SHAPE: Shape = Shape { np: 5, nh: 300 };

fn lead<R>(model: &Model<f32>, build: Build<f32>, work: impl FnOnce(&mut Stepper<f32>) -> R) -> anyhow::Result<R> {
    let boundary = Boundary::new(&placement::Request::default(), &quartet_host::facts()?).unwrap();
    let work = |team: &mut team::Team<f32>| Ok(work(&mut Stepper::new(team, model)));
    team::run(SHAPE.np, &boundary.seats(SHAPE.np), build, work).map(|(result, _)| result)
}

fn passes(model: &Model<f32>, build: Build<f32>) -> bool {
    lead(model, build, |stepper| receipt::check(stepper).passed).unwrap()
}

#[test]
fn the_receipt_notices_one_wrong_coefficient() {
    let model = Model::synthetic(SHAPE);
    assert!(passes(&model, &|rows| native::engine(&model, rows)));
    for (index, error) in [(0, 0.01), (model.h.len() - 1, 0.01), (700, f32::NAN)] {
        let mut wrong = Model::<f32>::synthetic(SHAPE);
        wrong.h[index] += error;
        assert!(!passes(&model, &|rows| native::engine(&wrong, rows)), "coefficient {index}");
    }
}

/// Commits its trials.
struct Careless(Box<dyn Engine<f32>>);

impl Engine<f32> for Careless {
    fn apply(&mut self, _: Action, u: &[f32], y: &mut [f32]) {
        self.0.apply(Action::Step, u, y);
    }

    fn save(&mut self) {
        self.0.save();
    }

    fn restore(&mut self) {
        self.0.restore();
    }

    fn matrix(&self) -> &[u8] {
        self.0.matrix()
    }

    fn cycle(&self) -> usize {
        self.0.cycle()
    }
}

#[test]
fn the_receipt_notices_a_trial_that_leaves_a_trace() {
    let model = Model::synthetic(SHAPE);
    assert!(!passes(&model, &|rows| Ok(Box::new(Careless(native::engine(&model, rows)?)))));
}

#[test]
fn a_finite_ir_is_measured_in_identical_windows() {
    let model = Model { ir: vec![1.0; 10 * SHAPE.np], ..Model::synthetic(SHAPE) };
    let (warmed, clocks) = lead(&model, &|rows| native::engine(&model, rows), |stepper| {
        (stepper.warm_up(64), Vec::from_iter(stepper.time_each(25).into_iter().map(|(clock, _)| clock)))
    })
    .unwrap();
    assert_eq!(warmed, 64);
    assert_eq!(clocks, Vec::from_iter((0..10).cycle().take(25)));
}

#[test]
fn a_task_that_cannot_start_fails_the_row_and_stops_the_others() {
    let model = Model::synthetic(SHAPE);
    for unlucky in [0, SHAPE.np - 1] {
        let build = |rows: std::ops::Range<usize>| match rows.contains(&unlucky) {
            true => Err(io::ErrorKind::OutOfMemory.into()),
            false => native::engine(&model, rows),
        };
        let error = lead(&model, &build, |_| ()).unwrap_err();
        assert!(error.to_string().starts_with("cannot allocate the matrix"), "{error}");
    }
}

#[test]
fn a_thread_that_was_moved_fails_the_row() {
    let (model, everywhere) = (Model::synthetic(SHAPE), quartet_host::affinity::current().unwrap());
    let result = lead(&model, &|rows| native::engine(&model, rows), |_| quartet_host::affinity::pin(&everywhere));
    assert_eq!(result.is_err(), everywhere.len() > 1);
    assert_eq!(quartet_host::affinity::current().unwrap(), everywhere);
}
