//! Who is let in, and what neither end may make the other do.

use std::os::unix::fs::PermissionsExt;

use libtest_mimic::Trial;
use prost::Message;
use quartet_proto::agent_client::AgentClient;
use quartet_proto::{Job, Manifest, ProbeRequest, SubmitRequest, manifest, submit_request};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Status};
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1 as reflection;

use crate::support::{AGENT, Running, Service, Site, assert_contains, fixed_plan};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        only_a_valid_controller_certificate_gets_in,
        a_server_needs_the_right_name_and_authority,
        a_denied_controller_is_shut_out_at_once,
        keys_are_private_and_never_overwritten,
        health_and_reflection_are_served,
        no_path_in_a_manifest_leaves_its_folder,
        no_path_or_size_in_a_journal_is_trusted,
    ]
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

/// A plain gRPC client, which makes none of the controller's own checks. `holder` names a certificate and its key.
fn channel(site: &Site, service: &Service, holder: Option<&str>) -> Channel {
    let mut tls = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(site.read("pki/ca.pem")))
        .domain_name(&service.name);
    if let Some(holder) = holder {
        tls =
            tls.identity(Identity::from_pem(site.read(&format!("{holder}.pem")), site.read(&format!("{holder}.key"))));
    }
    Endpoint::from_shared(format!("https://{}", service.address)).unwrap().tls_config(tls).unwrap().connect_lazy()
}

/// Has the fleet's own authority sign `NAME.pem`, as `controller pki` never would.
fn sign(site: &Site, name: &str, usages: &[ExtendedKeyUsagePurpose], until_year: i32) {
    let authority =
        Issuer::from_ca_cert_pem(&site.read("pki/ca.pem"), KeyPair::from_pem(&site.read("pki/ca.key")).unwrap());
    let (mut parameters, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    parameters.distinguished_name.push(DnType::CommonName, name);
    (parameters.extended_key_usages, parameters.not_after) = (usages.to_vec(), rcgen::date_time_ymd(until_year, 1, 1));
    site.write(&format!("{name}.pem"), parameters.signed_by(&key, &authority.unwrap()).unwrap().pem());
    site.write(&format!("{name}.key"), key.serialize_pem());
}

fn only_a_valid_controller_certificate_gets_in() {
    use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
    let site = Site::new();
    let service = site.serve("h0");
    site.controller(&["pki", "init", "foreign"]).expect(0);
    sign(&site, "expired", &[ClientAuth], 2020);
    sign(&site, "fresh", &[ClientAuth], 3000);
    sign(&site, "both", &[ClientAuth, ServerAuth], 3000);
    sign(&site, "neither", &[], 3000);
    let gets_in = |holder| {
        block_on(async { AgentClient::new(channel(&site, &service, holder)).probe(ProbeRequest {}).await.is_ok() })
    };
    assert!(gets_in(Some("pki/controller")) && gets_in(Some("fresh")));
    for holder in [None, Some("foreign/controller"), Some("expired"), Some("pki/h0"), Some("both"), Some("neither")] {
        assert!(!gets_in(holder), "{holder:?}");
    }
    let plaintext = async {
        AgentClient::connect(format!("http://{}", service.address)).await.ok()?.probe(ProbeRequest {}).await.ok()
    };
    assert!(block_on(plaintext).is_none());
    site.fleet([&service]);
    let fleet = site.read("fleet.toml");
    for (holder, code, message) in [
        ("expired", 2, "has expired"),
        ("pki/h0", 2, "not a controller's"),
        ("foreign/controller", 2, "was not issued by"),
    ] {
        site.write("fleet.toml", fleet.replace("pki/controller", holder));
        site.controller(&["hosts", "--fleet", "fleet.toml"]).expect(code).says(message);
    }
}

fn a_server_needs_the_right_name_and_authority() {
    let site = Site::new();
    let service = site.serve("h0");
    site.fleet([&service]);
    site.controller(&["pki", "init", "foreign"]).expect(0);
    let fleet = site.read("fleet.toml");
    for (right, wrong, message) in
        [("hosts.h0", "hosts.h1", "not valid for name \"h1\""), ("pki/", "foreign/", "another authority")]
    {
        site.write("fleet.toml", fleet.replace(right, wrong));
        site.controller(&["hosts", "--fleet", "fleet.toml"]).expect(4).says(message);
    }
    let arguments = [
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--state-dir",
        "s",
        "--ca",
        "pki/ca.pem",
        "--cert",
        "pki/controller.pem",
        "--key",
        "pki/controller.key",
    ];
    Running::of(site.command(AGENT).args(arguments)).finish().expect(2).says("not an agent's");
}

fn a_denied_controller_is_shut_out_at_once() {
    let site = Site::new();
    site.write("denied", "");
    let service = site.serve_with("h0", site.command(AGENT), "127.0.0.1:0", &["--deny-list", "denied"]);
    site.fleet([&service]);
    let hosts = || site.controller(&["hosts", "--fleet", "fleet.toml"]);
    hosts().expect(0);
    site.write("denied", "\u{feff}# lost on a train\r\n\r\n Controller \r\n");
    hosts().expect(4).says("deny list");
    service.process.await_stderr("refused controller \"controller\"");
    site.controller(&["pki", "issue", "pki", "--controller", "spare"]).expect(0);
    site.write("fleet.toml", site.read("fleet.toml").replace("pki/controller", "pki/spare"));
    hosts().expect(0);
    site.write("denied", "controller, other");
    hosts().expect(4).says("denied:1");
    std::fs::remove_file(site.path("denied")).unwrap();
    hosts().expect(4).says("cannot read the deny list");
}

fn keys_are_private_and_never_overwritten() {
    let site = Site::new();
    site.controller(&["pki", "init", "pki"]).expect(0);
    site.controller(&["pki", "issue", "pki", "--host", "h0", "--san", "10.0.0.1", "--san", "h0.example.org"]).expect(0);
    let keys = || ["ca", "controller", "h0"].map(|name| site.read(&format!("pki/{name}.key")));
    let (before, certificate) = (keys(), site.read("pki/h0.pem"));
    site.controller(&["pki", "init", "pki"]).expect(2).says("never overwritten");
    site.controller(&["pki", "issue", "pki", "--host", "h0"]).expect(2).says("--renew");
    site.controller(&["pki", "issue", "pki", "--host", "../h0"]).expect(2);
    site.controller(&["pki", "issue", "pki", "--host", "ca", "--renew"]).expect(2);
    site.controller(&["pki", "issue", "pki", "--controller", "h0", "--renew"]).expect(2);
    site.controller(&["pki", "issue", "pki", "--host", "h0", "--renew"]).expect(0);
    assert!(keys() == before && site.read("pki/h0.pem") != certificate);
    let renewed = quartet_proto::tls::Certificate::from_pem(site.read("pki/h0.pem").as_bytes()).unwrap();
    assert_eq!(renewed.alternative_names, ["10.0.0.1", "h0", "h0.example.org"]);
    for name in ["ca", "controller", "h0"] {
        assert_eq!(site.path(&format!("pki/{name}.key")).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

fn health_and_reflection_are_served() {
    let site = Site::new();
    let service = site.serve("h0");
    block_on(async {
        let channel = channel(&site, &service, Some("pki/controller"));
        let request = tonic_health::pb::HealthCheckRequest { service: "quartet.v1.Agent".into() };
        let health = HealthClient::new(channel.clone()).check(request).await.unwrap().into_inner();
        assert_eq!(health.status(), tonic_health::pb::health_check_response::ServingStatus::Serving);
        let list = reflection::server_reflection_request::MessageRequest::ListServices(String::new());
        let request = reflection::ServerReflectionRequest { message_request: Some(list), ..Default::default() };
        let mut client = reflection::server_reflection_client::ServerReflectionClient::new(channel);
        let reply =
            client.server_reflection_info(tokio_stream::once(request)).await.unwrap().into_inner().message().await;
        assert_contains(format!("{reply:?}"), "quartet.v1.Agent");
    });
}

fn no_path_in_a_manifest_leaves_its_folder() {
    let site = Site::new();
    let service = site.serve("h0");
    let submit = async |id: &str, path: &str| -> Result<_, Status> {
        let sha256 = quartet_campaign::digest::Digest::of(b"").0.into();
        let manifest = Manifest { files: vec![manifest::File { path: path.into(), sha256, ..Default::default() }] };
        let job = Job { id: id.into(), trees: vec![manifest.encode_to_vec().into()], ..Job::default() };
        let request = tokio_stream::once(SubmitRequest { part: Some(submit_request::Part::Job(job)) });
        AgentClient::new(channel(&site, &service, Some("pki/controller")))
            .submit(request)
            .await?
            .into_inner()
            .message()
            .await
    };
    let id = "0".repeat(32);
    for (id, path) in
        [(&*id, "../../../../escaped"), (&id, &site.at("h0/escaped")), (&id, "a/./b"), ("../../escaped", "a")]
    {
        assert_eq!(block_on(submit(id, path)).unwrap_err().code(), Code::InvalidArgument, "{id} {path}");
    }
    assert!(!site.path("h0/escaped").exists());
    assert!(block_on(submit(&id, "a/b")).is_ok());
}

fn no_path_or_size_in_a_journal_is_trusted() {
    for (honest, forged, message) in [
        (r#""path":"output/result.json""#, r#""path":"../../../../forged""#, "leaves its folder"),
        (r#""path":"output/result.json","size":"#, r#""path":"output/r","size":9999999999"#, "too large"),
        (r#""slot":1,"launch":0"#, r#""slot":0,"launch":0"#, "out of order"),
        ("[1000,1000,1000]", "[1000,1000,9000]", "does not match its digest"),
    ] {
        let site = Site::new();
        let service = site.serve("h0");
        site.fleet([&service]);
        site.fixed_stages(1000, 1000, "");
        site.submit(&fixed_plan(), &["--fleet", "fleet.toml", "--detach"]).expect(0);
        service.process.await_stderr("ended: Complete");
        let journal =
            site.path("h0/state/campaigns").read_dir().unwrap().next().unwrap().unwrap().path().join("journal");
        std::fs::write(&journal, std::fs::read_to_string(&journal).unwrap().replacen(honest, forged, 1)).unwrap();
        site.controller(&["attach", "out"]).expect(4).says(message);
        assert!(!site.path("out/forged").exists());
    }
}
