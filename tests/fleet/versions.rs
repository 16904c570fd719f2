//! A controller and an agent that speak different protocols.

use libtest_mimic::Trial;
use quartet_proto::agent_server::{Agent, AgentServer};
use quartet_proto::*;
use tonic::codegen::BoxStream;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use crate::support::{Site, fixed_plan};

/// The argument that makes this program an agent from a later release.
pub const AS_LATER_AGENT: &str = "--as-later-agent";

pub fn trials() -> Vec<Trial> {
    crate::trials![another_protocol_is_refused_with_both_versions]
}

fn another_protocol_is_refused_with_both_versions() {
    let site = Site::new();
    site.fixed_stages(1000, 1000, "");
    let program = std::env::current_exe().unwrap();
    site.write("fleet.toml", format!("[hosts.later]\nlaunch = [{program:?}, {AS_LATER_AGENT:?}]"));
    let ran = site.submit(&fixed_plan(), &["--fleet", "fleet.toml"]).expect(4);
    ran.says("version 99.0.0").says(env!("CARGO_PKG_VERSION")).says("install the same version");
}

pub fn serve_as_later_agent() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(stdio::serve(Routes::new(AgentServer::new(Later)))).unwrap();
}

struct Later;

type Answer<T> = Result<Response<T>, Status>;

fn unexpected<T>() -> Answer<T> {
    Err(Status::unimplemented("the controller went on after the probe"))
}

#[tonic::async_trait]
impl Agent for Later {
    type PauseStream = BoxStream<Done>;
    type SubmitStream = BoxStream<SubmitReply>;
    type FollowStream = BoxStream<FollowReply>;

    async fn probe(&self, _: Request<ProbeRequest>) -> Answer<ProbeReply> {
        Ok(Response::new(ProbeReply { protocol: PROTOCOL + 1, version: "99.0.0".into(), ..ProbeReply::default() }))
    }

    async fn identify(&self, _: Request<IdentifyRequest>) -> Answer<IdentifyReply> {
        unexpected()
    }

    async fn pause(&self, _: Request<Done>) -> Answer<Self::PauseStream> {
        unexpected()
    }

    async fn submit(&self, _: Request<Streaming<SubmitRequest>>) -> Answer<Self::SubmitStream> {
        unexpected()
    }

    async fn follow(&self, _: Request<Streaming<Acknowledgement>>) -> Answer<Self::FollowStream> {
        unexpected()
    }

    async fn status(&self, _: Request<JobId>) -> Answer<Progress> {
        unexpected()
    }

    async fn cancel(&self, _: Request<JobId>) -> Answer<Done> {
        unexpected()
    }

    async fn release(&self, _: Request<JobId>) -> Answer<Done> {
        unexpected()
    }
}
