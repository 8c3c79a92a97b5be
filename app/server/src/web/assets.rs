//! Serves the app shell, and the scripts, stylesheets and images in `web/`, which are embedded in the binary.
//!
//! The shell names all assets of the requested page, under `/assets/VERSION/`. A browser therefore requests them at once, and
//! caches them until an upgrade.

use std::borrow::Cow;
use std::sync::LazyLock;

use axum::extract::{OriginalUri, Path};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use rust_embed::Embed;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::auth::{Principal, handle_unknown_route};

#[derive(Embed)]
#[folder = "web"]
struct EmbeddedWebAssets;

const VERSION_PREFIX: &str = "v-";

/// The concatenation of all stylesheets.
const STYLESHEET_BUNDLE: &str = "styles.css";
/// These come first in the bundle, in this order, so that the stylesheets of pages can override them.
const BASE_STYLESHEETS: [&str; 5] =
    ["theme.css", "layout.css", "charts.css", "styles/list.css", "styles/tabs.css"];

/// A hash of the names and contents of all assets.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    let hash_file = |name: Cow<str>| {
        Some(xxh3_64_with_seed(&EmbeddedWebAssets::get(&name)?.data, xxh3_64(name.as_bytes())))
    };
    let hash = EmbeddedWebAssets::iter().filter_map(hash_file).fold(0, u64::wrapping_add);
    format!("{VERSION_PREFIX}{hash:016x}")
});

pub(super) fn render_app_shell(page_module: Option<&str>) -> String {
    let modules = list_modules_with_imports(["main.js"].into_iter().chain(page_module)).into_iter();
    let links =
        modules.map(|name| format!("<link rel=\"modulepreload\" href=\"/assets/{name}\">\n"));
    include_str!("../../web/index.html")
        .replace("</head>", &format!("{}</head>", String::from_iter(links)))
        .replace("/assets/", &format!("/assets/{}/", *VERSION))
}

/// Lists `roots` and all modules that they import statically, directly or not.
fn list_modules_with_imports<'a>(roots: impl Iterator<Item = &'a str>) -> Vec<String> {
    let (mut modules, mut index) = (Vec::from_iter(roots.map(String::from)), 0);
    while let Some(module) = modules.get(index) {
        for import in list_imports(module) {
            if !modules.contains(&import) {
                modules.push(import);
            }
        }
        index += 1;
    }
    modules
}

/// Finds the lines that end in `from "RELATIVE_PATH";`. An import that it misses is only loaded later.
fn list_imports(module: &str) -> Vec<String> {
    let resolve_import = |line: &str| {
        let (_, relative_path) = line.strip_suffix("\";")?.rsplit_once(" from \"")?;
        let parent_count = relative_path.matches("../").count();
        let directory = std::path::Path::new(module).ancestors().nth(1 + parent_count)?;
        Some(directory.join(relative_path.trim_start_matches(['.', '/'])).to_str()?.to_owned())
    };
    let source = EmbeddedWebAssets::get(module).map_or_default(|file| file.data);
    String::from_utf8_lossy(&source).lines().filter_map(resolve_import).collect()
}

pub(super) async fn serve_asset(
    principal: Principal,
    method: Method,
    uri: OriginalUri,
    Path(path): Path<String>,
    headers: HeaderMap,
) -> Response {
    match build_asset_response(&path, &headers) {
        Some(response) => response,
        None => handle_unknown_route(principal, method, uri).await.into_response(),
    }
}

/// During a rolling upgrade, `path` may have the version of another server. The response must then not be cached as that version.
fn build_asset_response(path: &str, request_headers: &HeaderMap) -> Option<Response> {
    let versioned_path = path.split_once('/').filter(|_| path.starts_with(VERSION_PREFIX));
    let (version, name) = versioned_path.unwrap_or(("", path));
    let cache_control = match version == *VERSION {
        true => "private, max-age=31536000, immutable",
        false => "private, no-cache",
    };
    let content_type = match name.rsplit_once('.')?.1 {
        "js" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        // The HTML files have their own routes.
        _ => return None,
    };
    let content = match name {
        STYLESHEET_BUNDLE => concatenate_stylesheets().into(),
        _ => EmbeddedWebAssets::get(name)?.data,
    };
    let etag = format!("\"{:x}\"", xxh3_64(&content));
    let headers = [(CONTENT_TYPE, content_type), (CACHE_CONTROL, cache_control), (ETAG, &etag)];
    Some(match request_headers.get(IF_NONE_MATCH) {
        Some(cached_etag) if *cached_etag == etag => {
            (StatusCode::NOT_MODIFIED, headers).into_response()
        }
        _ => (headers, content).into_response(),
    })
}

fn concatenate_stylesheets() -> Vec<u8> {
    let is_page_stylesheet =
        |name: &Cow<str>| name.ends_with(".css") && !BASE_STYLESHEETS.contains(&&**name);
    let mut page_stylesheets = Vec::from_iter(EmbeddedWebAssets::iter().filter(is_page_stylesheet));
    page_stylesheets.sort();
    let names = BASE_STYLESHEETS.into_iter().chain(page_stylesheets.iter().map(|name| &**name));
    Vec::from_iter(names.filter_map(EmbeddedWebAssets::get).map(|file| file.data)).concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_asset(path: &str) -> Option<Response> {
        build_asset_response(path, &HeaderMap::new())
    }

    #[test]
    fn serves_every_file_except_html() {
        let unserved_files: Vec<_> =
            EmbeddedWebAssets::iter().filter(|name| get_asset(name).is_none()).collect();
        assert_eq!(unserved_files, ["index.html", "sign-in.html"]);
        assert!(get_asset("missing.js").is_none());
    }

    #[test]
    fn sets_content_type() {
        for (name, expected) in [
            ("pages/job.js", "text/javascript; charset=utf-8"),
            ("theme.css", "text/css; charset=utf-8"),
            ("icon.svg", "image/svg+xml"),
        ] {
            assert_eq!(get_asset(name).unwrap().headers()[CONTENT_TYPE], expected);
        }
    }

    #[test]
    fn returns_not_modified_for_matching_etag() {
        let response = get_asset("main.js").unwrap();
        assert_eq!(response.headers()[CACHE_CONTROL], "private, no-cache");
        let headers = HeaderMap::from_iter([(IF_NONE_MATCH, response.headers()[ETAG].clone())]);
        let get_status = |name| build_asset_response(name, &headers).unwrap().status();
        assert_eq!(get_status("main.js"), StatusCode::NOT_MODIFIED);
        assert_eq!(get_status("api.js"), StatusCode::OK);
    }

    #[test]
    fn marks_only_asset_of_own_version_as_immutable() {
        for (version, expected) in [
            (VERSION.as_str(), "private, max-age=31536000, immutable"),
            ("v-0", "private, no-cache"),
        ] {
            let path = format!("{version}/pages/job.js");
            let response = get_asset(&path);
            assert_eq!(response.unwrap().headers()[CACHE_CONTROL], expected, "{path}");
        }
    }

    #[test]
    fn preloads_only_modules_of_requested_page() {
        let shell = render_app_shell(Some("pages/cluster.js"));
        let count_links =
            |name| shell.matches(&format!("href=\"/assets/{}/{name}\"", *VERSION)).count();
        let names =
            ["shell/requests.js", "cluster/workers.js", "list.js", "dom.js", "pages/run.js"];
        assert_eq!(names.map(count_links), [1, 1, 1, 1, 0]);
    }

    #[test]
    fn imports_only_existing_modules() {
        for module in EmbeddedWebAssets::iter() {
            for import in list_imports(&module) {
                assert!(EmbeddedWebAssets::get(&import).is_some(), "{module} imports {import}");
            }
        }
    }

    #[test]
    fn bundles_each_stylesheet_once() {
        let names = EmbeddedWebAssets::iter().filter(|name| name.ends_with(".css"));
        let sizes = names.map(|name| EmbeddedWebAssets::get(&name).unwrap().data.len());
        let bundle = concatenate_stylesheets();
        assert_eq!(bundle.len(), sizes.sum::<usize>());
        assert!(bundle.starts_with(&EmbeddedWebAssets::get("theme.css").unwrap().data));
    }
}
