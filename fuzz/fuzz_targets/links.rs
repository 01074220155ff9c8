//! Fuzzes the rewriting of a proxied page. The prefix is a client's text, so it must add no markup.
#![no_main]

#[path = "../../crates/server/apiserver/src/rest/proxy/html.rs"]
mod html;

fn markup(page: &[u8]) -> Vec<u8> {
    page.iter().copied().filter(|byte| b"<>\"'".contains(byte)).collect()
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (prefix, page) = text.split_once('\n').unwrap_or(("/p", text));
    assert_eq!(markup(&html::prefix_links(page.as_bytes(), prefix)), markup(page.as_bytes()));
    let once = html::prefix_links(page.as_bytes(), "/p");
    assert_eq!(html::prefix_links(&once, "/p"), once);
});
