//! Serves the live page. The page contains no cluster data: its script watches the API with the viewer's own
//! credentials.

use std::sync::LazyLock;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::{Clock, Reason, Result, Status};
use coracle_registry::attributes::User;
use futures::StreamExt;
use http::header::{CONTENT_SECURITY_POLICY, REFERRER_POLICY};
use ring::digest::{SHA256, digest};

use super::Reply;

/// The page's only path segment.
pub(super) const PATH: &str = "live";
/// The path segments of the stream of the cluster's time.
pub(super) const CLOCK_PATH: [&str; 2] = [PATH, "clock"];
/// While the clock is being advanced in many steps, its stream has a line at most this often.
const MIN_CLOCK_INTERVAL: Duration = Duration::from_millis(100);

const MARKUP: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/page.css");
const SCRIPT: &str = concat!(
    include_str!("page/watch.js"),
    include_str!("page/objects.js"),
    include_str!("page/elements.js"),
    include_str!("page/clock.js"),
    include_str!("page/details.js"),
    include_str!("page/zones.js"),
    include_str!("page/lists.js"),
    include_str!("page/main.js"),
);

/// The HTML document, and the Content-Security-Policy that allows only the page's own script and style.
static PAGE: LazyLock<(String, String)> = LazyLock::new(|| {
    // A browser normalizes line endings before it hashes, and a git checkout may have CRLF line endings.
    let [style, script] = [STYLE, SCRIPT].map(|text| text.replace('\r', ""));
    let hash = |text: &str| BASE64_STANDARD.encode(digest(&SHA256, text.as_bytes()));
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
        hash(&style),
        hash(&script),
    );
    (MARKUP.replace("/* STYLE */", &style).replace("/* SCRIPT */", &script), policy)
});

/// Returns the page. An anonymous caller gets it with status 401, and the page then asks for a token.
pub(super) fn handle(user: &User) -> Reply {
    let (document, policy) = &*PAGE;
    Reply::raw("text/html; charset=utf-8", document.as_str())
        .with_code(if user.is_anonymous() { 401 } else { 200 })
        .with_header(CONTENT_SECURITY_POLICY, policy)
        .with_header(REFERRER_POLICY, "no-referrer")
}

/// Streams the cluster's time to any signed-in user, as a line of JSON for each second and after each advance.
pub(super) fn stream_clock(user: &User, clock: &Clock) -> Result<Reply> {
    if user.is_anonymous() {
        return Err(Status::new(Reason::Unauthorized, "Unauthorized"));
    }
    let lines = futures::stream::unfold((clock.clone(), None), async |(clock, next_second)| {
        if let Some(next_second) = next_second {
            Clock::system().sleep(MIN_CLOCK_INTERVAL).await;
            clock.sleep_until_coalesced(next_second).await;
        }
        let now = clock.now().whole_seconds();
        let line = serde_json::json!({"now": now, "advancedSeconds": clock.offset().as_secs()});
        Some((format!("{line}\n").into(), (clock, Some(now.plus_seconds(1)))))
    });
    Ok(Reply::stream("application/json", lines.boxed()))
}
