//! Sends one request to a webhook, with the same redirects and retries as client-go.

use std::error::Error;
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use coracle_api::Clock;
use coracle_json::Value;
use coracle_schema::text;
use flate2::read::MultiGzDecoder;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, LOCATION, RETRY_AFTER, USER_AGENT};
use http::{HeaderName, Method, Response, StatusCode, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use tonic::body::Body;

use super::Client;
use super::address::resolve;
use crate::limits::collect_body;

/// The size limit of a response, both before and after decompression. It is large enough for the conversion of a long
/// list.
const MAX_RESPONSE_BYTES: usize = 64 << 20;
const MAX_REDIRECTS: usize = 9;
const MAX_RETRIES: usize = 10;
const MAX_EXCERPT_CHARS: usize = 200;

/// Posts `body` as JSON, and returns the JSON object in the response.
pub(super) async fn post(client: &Client, url: &str, body: &Value) -> anyhow::Result<Value> {
    let url: Uri = url.parse()?;
    let body = Bytes::from(serde_json::to_vec(body)?);
    let mut response = follow_redirects(client, &url, &body).await?;
    for _ in 0..MAX_RETRIES {
        let Some(delay) = retry_delay(&response) else { break };
        drop(response);
        Clock::system().sleep(delay).await;
        response = follow_redirects(client, &url, &body).await?;
    }
    read(response).await
}

/// Returns a header's value, or an empty string if the header is absent.
fn header(response: &Response<Incoming>, name: HeaderName) -> &str {
    response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// Every hop goes through the client's connector, which refuses the cluster's own addresses.
async fn follow_redirects(client: &Client, url: &Uri, body: &Bytes) -> anyhow::Result<Response<Incoming>> {
    let mut url = url.clone();
    let mut body = Some(body);
    for _ in 0..=MAX_REDIRECTS {
        let response = send(client, &url, body).await?;
        let location = header(&response, LOCATION);
        match response.status().as_u16() {
            301..=303 if !location.is_empty() => body = None,
            307 | 308 if !location.is_empty() => {}
            _ => return Ok(response),
        }
        url = resolve(&url, location).with_context(|| format!("the redirect to {location:?} is no HTTP URL"))?;
    }
    bail!("stopped after {} redirects", MAX_REDIRECTS + 1)
}

/// Sends a POST with `body`, or a GET if there is none.
async fn send(client: &Client, url: &Uri, body: Option<&Bytes>) -> anyhow::Result<Response<Incoming>> {
    let mut request = http::Request::get(url)
        .header(ACCEPT, "application/json, */*")
        .header(ACCEPT_ENCODING, "gzip")
        .header(USER_AGENT, "kube-apiserver-admission");
    if body.is_some() {
        request = request.method(Method::POST).header(CONTENT_TYPE, "application/json");
    }
    // hyper's own message names only the phase that failed, so report the underlying causes.
    client.request(request.body(Body::new(Full::new(body.cloned().unwrap_or_default())))?).await.map_err(|error| {
        let causes = anyhow::Chain::new(error.source().unwrap_or(&error)).map(ToString::to_string);
        anyhow!(causes.collect::<Vec<_>>().join(": "))
    })
}

fn retry_delay(response: &Response<Incoming>) -> Option<Duration> {
    let is_retryable = response.status() == StatusCode::TOO_MANY_REQUESTS || response.status().as_u16() >= 500;
    let seconds: i32 = header(response, RETRY_AFTER).parse().ok().filter(|_| is_retryable)?;
    Some(Duration::from_secs(seconds.try_into().unwrap_or(0)))
}

async fn read(response: Response<Incoming>) -> anyhow::Result<Value> {
    let status = response.status();
    let content_type = header(&response, CONTENT_TYPE);
    ensure!(is_well_formed(content_type), "mime: the Content-Type {content_type:?} is malformed");
    let is_compressed = header(&response, CONTENT_ENCODING).eq_ignore_ascii_case("gzip");
    let bytes = collect_body(response.into_body(), MAX_RESPONSE_BYTES).await;
    let mut bytes = bytes.map_err(anyhow::Error::from_boxed).context("cannot read the answer")?;
    if is_compressed {
        let compressed = std::mem::take(&mut bytes);
        let mut plain = MultiGzDecoder::new(&*compressed).take(MAX_RESPONSE_BYTES as u64 + 1);
        plain.read_to_end(&mut bytes).context("cannot decompress the answer")?;
        ensure!(bytes.len() <= MAX_RESPONSE_BYTES, "the answer is larger than {} MiB", MAX_RESPONSE_BYTES >> 20);
    }
    let excerpt = || String::from_utf8_lossy(&bytes).trim().chars().take(MAX_EXCERPT_CHARS).collect::<String>();
    match status.as_u16() {
        200..=206 => {}
        // Users' tests match on client-go's wording for a wrong path.
        404 => bail!("the server could not find the requested resource: {:?}", excerpt()),
        _ => bail!("the webhook answered {status}: {:?}", excerpt()),
    }
    // client-go detects the format from the first character, and ignores the content type.
    let parsed =
        if bytes.trim_ascii_start().starts_with(b"{") { text::from_json(&bytes) } else { text::from_yaml(&bytes) };
    let value = parsed.with_context(|| format!("the answer {:?} is not JSON", excerpt()))?.value;
    ensure!(value.is_object(), "the answer {:?} is not a JSON object", excerpt());
    Ok(value)
}

/// Returns whether Go could parse this content type. Kubernetes accepts any media type from a webhook, but not a
/// malformed one.
fn is_well_formed(content_type: &str) -> bool {
    let is_token = |text: &str| HeaderName::try_from(text).is_ok();
    let mut is_quoted = false;
    let mut parts = content_type.trim_end_matches([';', ' ']).split(|character| {
        is_quoted ^= character == '"';
        character == ';' && !is_quoted
    });
    let is_parameter = |part: &str| {
        let pair = part.split_once('=').map(|(name, value)| (name.trim(), value.trim()));
        pair.is_some_and(|(name, value)| is_token(name) && (is_token(value) || value.starts_with('"')))
    };
    let essence = parts.next().unwrap_or_default().trim();
    content_type.is_empty() || (essence.splitn(2, '/').all(is_token) && parts.all(is_parameter))
}
