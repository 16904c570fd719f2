//! The gRPC service. `quartet.proto` says what each call does.

mod follow;
mod submit;

use std::sync::Arc;

use quartet_proto::agent_server::{self, AgentServer};
use quartet_proto::{
    Acknowledgement, Done, FollowReply, IdentifyReply, IdentifyRequest, JobId, ProbeReply, ProbeRequest, Progress,
    SubmitReply, SubmitRequest,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use crate::access::Caller;
use crate::agent::{Agent, Lifetime};
use crate::identify;

const PAUSE_LIMIT: std::time::Duration = std::time::Duration::from_secs(60);

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = ReceiverStream<Result<T, Status>>;

struct Service(Arc<Agent>);

pub fn routes(agent: Arc<Agent>) -> Routes {
    Routes::new(AgentServer::new(Service(agent)).max_decoding_message_size(quartet_proto::MAX_MESSAGE_BYTES))
}

impl Service {
    /// Work that may sleep at the machine's gate keeps off the thread that answers pings.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Agent) -> Result<T, Status> + Send + 'static,
    ) -> Reply<T> {
        let agent = self.0.clone();
        let done = tokio::task::spawn_blocking(move || work(&agent)).await;
        done.map_err(internal)?.map(Response::new)
    }
}

#[tonic::async_trait]
impl agent_server::Agent for Service {
    async fn probe(&self, _: Request<ProbeRequest>) -> Reply<ProbeReply> {
        self.blocking(|agent| {
            Ok(ProbeReply {
                protocol: quartet_proto::PROTOCOL,
                version: env!("CARGO_PKG_VERSION").into(),
                facts: serde_json::to_string(&agent.facts().map_err(internal)?).map_err(internal)?,
                queue: agent.machine.queue().map_err(internal)?.into_iter().map(|(_, holder)| holder).collect(),
                certificate_expires: match agent.lifetime {
                    Lifetime::Service { certificate_expires, .. } => Some(certificate_expires),
                    Lifetime::Connection => None,
                },
            })
        })
        .await
    }

    async fn identify(&self, request: Request<IdentifyRequest>) -> Reply<IdentifyReply> {
        self.blocking(move |agent| match identify::identify(request.get_ref(), &mut agent.machine.between_slots()) {
            Ok(identities) => Ok(IdentifyReply { identities }),
            Err(error) => Err(Status::not_found(format!("{error:#}"))),
        })
        .await
    }

    type PauseStream = Replies<Done>;

    async fn pause(&self, _: Request<Done>) -> Reply<Self::PauseStream> {
        let admit = |agent: &Agent| {
            let mut pass = agent.machine.between_slots();
            pass.admit().map(|()| pass).map_err(internal)
        };
        let (pass, (replies, stream)) = (self.blocking(admit).await?, tokio::sync::mpsc::channel(1));
        tokio::spawn(async move {
            let _ = replies.send(Ok(Done {})).await;
            let _ = tokio::time::timeout(PAUSE_LIMIT, replies.closed()).await;
            drop(pass);
        });
        Ok(Response::new(stream.into()))
    }

    type SubmitStream = Replies<SubmitReply>;

    async fn submit(&self, request: Request<Streaming<SubmitRequest>>) -> Reply<Self::SubmitStream> {
        Ok(Response::new(submit::start(self.0.clone(), Caller::of(&request), request.into_inner())))
    }

    type FollowStream = Replies<FollowReply>;

    async fn follow(&self, request: Request<Streaming<Acknowledgement>>) -> Reply<Self::FollowStream> {
        follow::start(&self.0, request.into_inner()).await.map(Response::new)
    }

    async fn status(&self, request: Request<JobId>) -> Reply<Progress> {
        Ok(Response::new(self.0.campaign(&request.get_ref().id)?.state().progress()))
    }

    async fn cancel(&self, request: Request<JobId>) -> Reply<Done> {
        let id = submit::checked_id(&request.get_ref().id)?;
        self.0.log(format_args!("{} cancelled campaign {id}", Caller::of(&request)));
        self.0.cancel(id);
        Ok(Response::new(Done {}))
    }

    async fn release(&self, request: Request<JobId>) -> Reply<Done> {
        self.blocking(move |agent| agent.release(&request.get_ref().id).map(|()| Done {})).await
    }
}

fn internal(error: impl std::fmt::Display) -> Status {
    Status::failed_precondition(format!("the agent failed: {error:#}"))
}
