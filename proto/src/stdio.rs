//! gRPC over the pipes of `agent stdio`, whatever command started it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Result, bail};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, ReadBuf};
use tokio::net::unix::pipe;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::oneshot;
use tokio_stream::StreamExt;
use tonic::service::Routes;
use tonic::transport::server::Connected;
use tonic::transport::{Channel, Endpoint};

/// The agent's first line. Whatever precedes it came from a login script or a launcher.
const GREETING: &[u8] = b"quartet agent: gRPC follows\n";
/// Begins a line in which a launcher script asks the controller for something.
const REQUEST: &str = "quartet launcher: ";
const MAX_BANNER_BYTES: u64 = 1 << 20;
const PIPE_BYTES: usize = 1 << 20;

/// A lost pipe is never reopened, so a far agent gets far longer to answer a ping than a service does.
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(120);

/// The stdin and stdout of a command that starts an agent.
pub struct Pipes {
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
}

impl Pipes {
    pub fn new(stdin: ChildStdin, stdout: ChildStdout) -> Self {
        // Only a matter of speed, and the kernel may refuse.
        let _ = rustix::pipe::fcntl_setpipe_size(&stdin, PIPE_BYTES);
        Self { stdin, stdout: BufReader::new(stdout) }
    }

    /// Skips to what a launcher script asks for next, or to the agent's greeting, which gives `None`.
    pub async fn next_request(&mut self) -> Result<Option<String>> {
        let mut banner = Vec::new();
        let mut limited = (&mut self.stdout).take(MAX_BANNER_BYTES);
        while !banner.ends_with(GREETING) {
            let line = banner.len();
            if limited.read_until(b'\n', &mut banner).await? == 0 {
                let end = String::from_utf8_lossy(&banner[banner.len().saturating_sub(500)..]);
                match end.trim() {
                    "" => bail!("no agent answered"),
                    end => bail!("no agent answered; the command printed: {end}"),
                }
            }
            if let Some((_, request)) = String::from_utf8_lossy(&banner[line..]).split_once(REQUEST) {
                return Ok(Some(request.trim_end_matches('\n').to_owned()));
            }
        }
        Ok(None)
    }

    /// Answers a request. If the script has gone, the next read says so, and its own words say why.
    pub async fn send(&mut self, bytes: &[u8]) {
        let _ = self.stdin.write_all(bytes).await;
    }

    /// Call after the greeting. The channel never reconnects. Only an agent on another machine is pinged.
    pub async fn into_channel(self, is_far: bool) -> Result<Channel> {
        let mut pipes = Some(TokioIo::new(tokio::io::join(self.stdout, self.stdin)));
        let connector = tower::service_fn(move |_| {
            std::future::ready(pipes.take().ok_or_else(|| io::Error::other("the agent's pipe has closed")))
        });
        let mut endpoint = crate::client(Endpoint::from_static("http://stdio"));
        if is_far {
            endpoint = endpoint.http2_keep_alive_interval(PING_INTERVAL).keep_alive_timeout(PING_TIMEOUT);
        }
        Ok(endpoint.connect_with_connector(connector).await?)
    }
}

/// Serves one connection on this process's stdin and stdout, until it closes.
pub async fn serve(routes: Routes) -> Result<()> {
    let input = pipe::Receiver::from_owned_fd_unchecked(nonblocking(io::stdin().as_fd())?)?;
    let mut output = pipe::Sender::from_owned_fd_unchecked(nonblocking(io::stdout().as_fd())?)?;
    output.write_all(GREETING).await?;
    let (_open, closed) = oneshot::channel();
    let connection = Connection { input, output, _open };
    let incoming = tokio_stream::once(Ok::<_, io::Error>(connection)).chain(tokio_stream::pending());
    tokio::select! {
        served = crate::server().add_routes(routes).serve_with_incoming(incoming) => Ok(served?),
        _ = closed => Ok(()),
    }
}

fn nonblocking(stream: BorrowedFd) -> io::Result<OwnedFd> {
    rustix::io::ioctl_fionbio(stream, true)?;
    stream.try_clone_to_owned()
}

struct Connection {
    input: pipe::Receiver,
    output: pipe::Sender,
    /// Tells `serve`, by being dropped, that the connection is over.
    _open: oneshot::Sender<()>,
}

impl Connected for Connection {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.input).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.output).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.output).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.output).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.output).poll_shutdown(context)
    }
}
