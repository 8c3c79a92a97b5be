//! The paths of the web UI's pages.

use axum::http::Uri;

/// Yields each page's path and its module, from the lines `"PATH": () => import("./MODULE"),` of `routes.js`.
pub(super) fn list_page_routes() -> impl Iterator<Item = (&'static str, &'static str)> {
    include_str!("../../web/routes.js").lines().filter_map(|line| {
        let entry = line.trim().strip_prefix('"')?.strip_suffix(r#""),"#)?;
        entry.split_once(r#"": () => import("./"#)
    })
}

/// Returns the path and query of `url` if it identifies a page, and `/` otherwise. A redirect to the result stays on this server.
pub(super) fn extract_page_path(url: &str) -> String {
    let is_page = |path: &String| {
        list_page_routes().any(|(page, _)| page != "/" && path.starts_with(page))
            || path.starts_with("/?")
    };
    let path = url.parse::<Uri>().ok().and_then(|uri| Some(uri.path_and_query()?.to_string()));
    path.filter(is_page).unwrap_or_else(|| "/".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_every_route() {
        let import_count = include_str!("../../web/routes.js").matches("import(").count();
        assert_eq!(list_page_routes().count(), import_count);
        assert_eq!(list_page_routes().next(), Some(("/", "pages/overview.js")));
    }

    #[test]
    fn extracts_only_page_paths() {
        for (url, expected) in [
            ("http://localhost/jobs/a?tab=runs", "/jobs/a?tab=runs"),
            ("http://localhost/?hours=24", "/?hours=24"),
            ("http://localhost//other.example/jobs", "/"),
            ("http://localhost/sign-in?pass=expired", "/"),
            ("", "/"),
        ] {
            assert_eq!(extract_page_path(url), expected, "{url}");
        }
    }
}
