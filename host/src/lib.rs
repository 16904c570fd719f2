//! Linux facts and controls: topology, placement, processes and sensors.

pub mod affinity;
