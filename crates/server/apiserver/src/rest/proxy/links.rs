//! Rewrites the links in a proxied response, so that they lead through the proxy too.

use std::io::Read;

use flate2::read::MultiGzDecoder;
use http::Response;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use tonic::body::Body;

use super::html::{needs_prefix, prefix_links};
use crate::limits::collect_body;
use crate::reverse_proxy::remove_headers;

const MAX_PAGE_BYTES: usize = 32 << 20;

/// Puts `prefix` before the absolute paths in a redirect or an HTML page. `host` is this server's name.
pub(super) async fn rewrite(response: Response<Body>, host: &str, prefix: &str) -> anyhow::Result<Response<Body>> {
    let (mut head, body) = response.into_parts();
    // A pod must not be able to open the API server's origin to other sites.
    remove_headers(&mut head.headers, "access-control-allow-");
    let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().to_owned();
    let [location, content_type, encoding] = [LOCATION, CONTENT_TYPE, CONTENT_ENCODING].map(header);
    let mut own_origins = ["http", "https"].into_iter().map(|scheme| format!("{scheme}://{host}"));
    let path = own_origins.find_map(|origin| location.strip_prefix(&origin)).unwrap_or(&location);
    if needs_prefix(path.as_bytes(), prefix) {
        head.headers.insert(LOCATION, format!("{prefix}{path}").parse()?);
    }
    if !content_type.starts_with("text/html") || !matches!(&*encoding, "" | "gzip") {
        return Ok(Response::from_parts(head, body));
    }
    let mut page = collect_body(body, MAX_PAGE_BYTES).await.map_err(anyhow::Error::from_boxed)?;
    if encoding == "gzip" && !page.is_empty() {
        let compressed = std::mem::take(&mut page);
        MultiGzDecoder::new(&*compressed).take(MAX_PAGE_BYTES as u64 + 1).read_to_end(&mut page)?;
        anyhow::ensure!(page.len() <= MAX_PAGE_BYTES, "the page is larger than {} MiB", MAX_PAGE_BYTES >> 20);
    }
    head.headers.remove(CONTENT_ENCODING);
    head.headers.remove(CONTENT_LENGTH);
    let page = bytes::Bytes::from(prefix_links(&page, prefix));
    Ok(Response::from_parts(head, Body::new(http_body_util::Full::new(page))))
}
