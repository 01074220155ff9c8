//! Rewrites the links in a proxied response, so that they lead through the proxy too.

use std::io::Read;

use flate2::read::MultiGzDecoder;
use http::Response;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use tonic::body::Body;

use crate::limits::collect_body;
use crate::reverse_proxy::remove_headers;

const MAX_PAGE_BYTES: usize = 32 << 20;
/// The attributes of HTML whose value is a URL.
const URL_ATTRIBUTES: [&str; 8] = ["action", "background", "cite", "data", "formaction", "href", "poster", "src"];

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

fn needs_prefix(url: &[u8], prefix: &str) -> bool {
    url.starts_with(b"/") && !url.starts_with(b"//") && !url.starts_with(prefix.as_bytes())
}

fn prefix_links(page: &[u8], prefix: &str) -> Vec<u8> {
    // The prefix comes from the client's URL, so it must not be able to end the attribute.
    let escaped = prefix.replace('"', "%22").replace('\'', "%27").replace('<', "%3C").replace('>', "%3E");
    let mut out = Vec::with_capacity(page.len());
    let mut is_in_tag = false;
    for (index, byte) in page.iter().enumerate() {
        let (before, rest) = page.split_at(index);
        is_in_tag = *byte == b'<' || (is_in_tag && *byte != b'>');
        if is_in_tag && needs_prefix(rest, prefix) && begins_url(before) {
            out.extend_from_slice(escaped.as_bytes());
        }
        out.push(*byte);
    }
    out
}

/// Whether the text ends with the beginning of an attribute such as ` href="`.
fn begins_url(text: &[u8]) -> bool {
    let unquoted = text.strip_suffix(b"\"").or_else(|| text.strip_suffix(b"'")).unwrap_or(text);
    let Some(before) = unquoted.strip_suffix(b"=") else { return false };
    URL_ATTRIBUTES.iter().any(|name| match before.get(before.len().saturating_sub(name.len() + 1)..) {
        Some([space, found @ ..]) => space.is_ascii_whitespace() && found.eq_ignore_ascii_case(name.as_bytes()),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_absolute_paths_in_attributes_get_the_prefix() {
        let page = r#"<a HREF="/a"><img src=/b alt="/c"> src="/d" <a href='//e'><a href="f"><a href="/p/g"></a>"#;
        let wanted = r#"<a HREF="/p/a"><img src=/p/b alt="/c"> src="/d" <a href='//e'><a href="f"><a href="/p/g"></a>"#;
        assert_eq!(String::from_utf8(prefix_links(page.as_bytes(), "/p")).unwrap(), wanted);
    }
}
