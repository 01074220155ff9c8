//! Creates a ConfigMap, shows why another is refused, then lists and watches them until Ctrl-C.
//!
//! ```sh
//! . examples/connection.sh && cargo run -p example-grpc
//! ```

use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;

use coracle_proto::v1::api_client::ApiClient;
use coracle_proto::v1::{self, CreateRequest, EventType, ListRequest, Metadata, Resource, Selection, WatchRequest};
use prost::Message;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig};
use tonic::{Code, Request};

const NAMESPACE: &str = "default";
const RETRY_PAUSE: Duration = Duration::from_millis(500);

type Api = ApiClient<InterceptedService<Channel, Bearer>>;

struct Bearer(AsciiMetadataValue);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> tonic::Result<Request<()>> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

fn connect() -> Result<Api, Box<dyn Error>> {
    let setting = |name| std::env::var(name).map_err(|_| format!("{name} is not set: source examples/connection.sh"));
    let channel = Channel::from_shared(format!("https://{}", setting("CORACLE_ADDRESS")?))?
        .tls_config(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(setting("CORACLE_CA")?)))?
        .connect_lazy();
    Ok(ApiClient::with_interceptor(channel, Bearer(format!("Bearer {}", setting("CORACLE_TOKEN")?).parse()?)))
}

fn config_maps() -> Option<Resource> {
    Some(Resource { version: "v1".into(), plural: "configmaps".into(), ..Default::default() })
}

fn selection() -> Option<Selection> {
    Some(Selection { namespace: NAMESPACE.into(), ..Default::default() })
}

fn metadata(object: Option<v1::Object>) -> Metadata {
    object.and_then(|object| object.metadata).unwrap_or_default()
}

async fn create(api: &mut Api, json: &str) -> tonic::Result<Metadata> {
    let request =
        CreateRequest { resource: config_maps(), namespace: NAMESPACE.into(), json: json.into(), ..Default::default() };
    Ok(metadata(api.create(request).await?.into_inner().object))
}

/// Returns the Kubernetes Status of a failed call. A connection error has none.
fn attached_status(error: &tonic::Status) -> Option<v1::Status> {
    let details = tonic_types::Status::decode(error.details()).ok()?.details;
    let status = details.iter().find(|detail| detail.type_url == v1::STATUS_TYPE_URL)?;
    v1::Status::decode(&*status.value).ok()
}

/// Prints every ConfigMap, and returns the revision of the list.
async fn list(api: &mut Api) -> tonic::Result<u64> {
    let request = ListRequest { resource: config_maps(), selection: selection(), ..Default::default() };
    let mut chunks = api.list(request).await?.into_inner();
    let mut revision = 0;
    while let Some(chunk) = chunks.message().await? {
        revision = chunk.revision;
        for object in chunk.objects {
            println!("listed {}", metadata(Some(object)).name);
        }
    }
    Ok(revision)
}

/// Lists if `revision` is zero, then watches, and keeps `revision` at the point to resume from.
async fn watch(api: &mut Api, revision: &mut u64) -> tonic::Result<()> {
    if *revision == 0 {
        *revision = list(api).await?;
    }
    let request = WatchRequest {
        resource: config_maps(),
        selection: selection(),
        after_revision: *revision,
        bookmarks: true,
        ..Default::default()
    };
    let mut events = api.watch(request).await?.into_inner();
    println!("watching after revision {revision}");
    while let Some(event) = events.message().await? {
        *revision = event.revision;
        match event.r#type() {
            EventType::Added => println!("added {}", metadata(event.object).name),
            EventType::Modified => println!("modified {}", metadata(event.object).name),
            EventType::Deleted => println!("deleted {}", metadata(event.object).name),
            _ => {}
        }
    }
    Ok(())
}

#[expect(clippy::disallowed_methods, reason = "a client outside the cluster waits on real time")]
async fn follow(api: &mut Api) -> tonic::Result<()> {
    let mut revision = 0;
    loop {
        match watch(api, &mut revision).await {
            Err(error) if error.code() == Code::OutOfRange => {
                println!("revision {revision} is out of range: listing again");
                revision = 0;
            }
            Err(error) if error.code() != Code::Unavailable && attached_status(&error).is_some() => return Err(error),
            _ => tokio::time::sleep(RETRY_PAUSE).await,
        }
    }
}

async fn run() -> Result<(), Box<dyn Error>> {
    let mut api = connect()?;
    let created = create(&mut api, r#"{"metadata": {"generateName": "greeting-"}, "data": {"text": "hello"}}"#).await?;
    println!("created {} at revision {}", created.name, created.revision);

    if let Err(error) = create(&mut api, r#"{"metadata": {"name": "Not A Name"}}"#).await {
        let status = attached_status(&error).ok_or(error)?;
        println!("refused with {} {}", status.code, status.reason);
        for cause in status.causes {
            println!("  {} {}: {}", cause.reason, cause.field, cause.message);
        }
    }
    Ok(follow(&mut api).await?)
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run().await else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
