//! Parses YAML into a tree that preserves source positions and scalar text, so `1.10` and `no` are not converted.

mod deserializer;
mod values;

use std::borrow::Cow;
use std::rc::Rc;

use foldhash::HashMap;
use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle, ScanError, Span, StrInput};

use crate::diagnostics::{Diagnostic, MAX_PROBLEMS, SourcePosition};

/// The maximum nesting depth. A job file requires six levels.
const MAX_DEPTH: usize = 32;

/// The maximum size of a file after alias expansion. It allows 100,000 jobs to share a few kilobytes each.
const MAX_EXPANDED_BYTES: usize = 512 * 1024 * 1024;
const NODE_BYTES: usize = 8;

/// The maximum memory of the parsed documents of all files. It allows a million jobs with several keys each.
const MAX_TREE_BYTES: usize = 640 * 1024 * 1024;
/// The job limit of a cluster. It bounds the temporary buffers of one list or map, which are several times its final size.
const MAX_COLLECTION_LENGTH: usize = 2_000_000;

#[derive(Clone)]
pub(crate) struct YamlNode<'a> {
    pub position: SourcePosition,
    pub value: YamlValue<'a>,
}

#[derive(Clone)]
pub(crate) enum YamlValue<'a> {
    Null,
    Text(Cow<'a, str>),
    List(Rc<[YamlNode<'a>]>),
    Map(Rc<[MapEntry<'a>]>),
}

#[derive(Clone)]
pub(crate) struct MapEntry<'a> {
    pub key: Cow<'a, str>,
    pub position: SourcePosition,
    pub node: YamlNode<'a>,
}

impl YamlNode<'_> {
    /// Returns the memory that a copy of the node allocates. Copies share the items of a list or map.
    fn estimate_copy_bytes(&self) -> usize {
        match &self.value {
            YamlValue::Text(Cow::Owned(text)) => size_of::<Self>() + text.capacity(),
            _ => size_of::<Self>(),
        }
    }
}

/// Returns the root node of each document, and adds their memory to `tree_bytes`. Recoverable errors are appended to `diagnostics`.
pub(crate) fn parse_documents<'a>(
    text: &'a str,
    tree_bytes: &mut usize,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<Vec<YamlNode<'a>>, Diagnostic> {
    build_documents(text, tree_bytes, diagnostics, None)
}

/// Like `parse_documents`, but a nested key that is repeated takes its last value, and is reported in `warnings`.
/// A repeated top-level key remains an error, because it indicates a missing `---`.
pub(crate) fn parse_documents_with_duplicate_keys<'a>(
    text: &'a str,
    diagnostics: &mut Vec<Diagnostic>,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Vec<YamlNode<'a>>, Diagnostic> {
    build_documents(text, &mut 0, diagnostics, Some(warnings))
}

fn build_documents<'a>(
    text: &'a str,
    tree_bytes: &mut usize,
    diagnostics: &mut Vec<Diagnostic>,
    duplicate_key_warnings: Option<&mut Vec<Diagnostic>>,
) -> Result<Vec<YamlNode<'a>>, Diagnostic> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut builder = YamlTreeBuilder {
        text,
        events: Parser::new_from_str(text),
        anchors: HashMap::default(),
        expanded_bytes: 0,
        tree_bytes,
        diagnostics,
        duplicate_key_warnings,
    };
    let mut documents = Vec::new();
    while let Some((event, span)) = builder.read_event()? {
        if event.is_node() {
            documents.push(builder.read_node(event, span, 0)?);
        }
    }
    Ok(documents)
}

struct YamlTreeBuilder<'a, 'f> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    /// Maps each anchor ID to its node and that node's expanded size in bytes.
    anchors: HashMap<usize, (YamlNode<'a>, usize)>,
    expanded_bytes: usize,
    tree_bytes: &'f mut usize,
    diagnostics: &'f mut Vec<Diagnostic>,
    /// `None` if every duplicate key is an error.
    duplicate_key_warnings: Option<&'f mut Vec<Diagnostic>>,
}

fn to_source_position(marker: &Marker) -> SourcePosition {
    SourcePosition { line: marker.line() as u32, column: marker.col() as u32 + 1 }
}

impl<'a> YamlTreeBuilder<'a, '_> {
    fn read_event(&mut self) -> Result<Option<(Event<'a>, Span)>, Diagnostic> {
        self.events.next().transpose().map_err(|error| self.diagnose_scan_error(&error))
    }

    fn reserve_memory(&mut self, position: SourcePosition, bytes: usize) -> Result<(), Diagnostic> {
        *self.tree_bytes += bytes;
        (*self.tree_bytes <= MAX_TREE_BYTES).ok_or_else(|| {
            position.to_diagnostic(format!(
                "the parsed YAML of the files needs at least {} bytes of memory, which exceeds the limit of {MAX_TREE_BYTES} bytes: apply the jobs in batches",
                self.tree_bytes
            ))
        })
    }

    /// Reads the next node of a list or map that has `length` items so far. Returns `None` at the end of the collection.
    fn read_child(
        &mut self,
        depth: usize,
        length: usize,
    ) -> Result<Option<YamlNode<'a>>, Diagnostic> {
        if self.diagnostics.len() > MAX_PROBLEMS
            && let Some(last_diagnostic) = self.diagnostics.pop()
        {
            return Err(last_diagnostic);
        }
        loop {
            match self.read_event()? {
                None | Some((Event::SequenceEnd { .. } | Event::MappingEnd { .. }, _)) => {
                    return Ok(None);
                }
                Some((event, span)) if event.is_node() && length >= MAX_COLLECTION_LENGTH => {
                    return Err(to_source_position(&span.start).to_diagnostic(format!(
                        "the list or map exceeds the limit of {MAX_COLLECTION_LENGTH} items: split it"
                    )));
                }
                Some((event, span)) if event.is_node() => {
                    return self.read_node(event, span, depth + 1).map(Some);
                }
                Some(_) => {}
            }
        }
    }

    fn read_node(
        &mut self,
        event: Event<'a>,
        span: Span,
        depth: usize,
    ) -> Result<YamlNode<'a>, Diagnostic> {
        let (position, anchor, bytes_before) =
            (to_source_position(&span.start), event.anchor_id(), self.expanded_bytes);
        if depth > MAX_DEPTH {
            return Err(position.to_diagnostic(format!(
                "the YAML nesting depth is {depth}, which exceeds the limit of {MAX_DEPTH} levels: remove nested lists or maps"
            )));
        }
        if let Some(tag) = event.tag().filter(|tag| !tag.is_yaml_core_schema_tag("str")) {
            self.diagnostics.push(position.to_diagnostic(format!(
                "`{}` is parsed as a YAML tag: quote the whole value",
                tag.original()
            )));
        }
        self.expanded_bytes += NODE_BYTES;
        let value = match event {
            Event::Scalar { value, style: ScalarStyle::Plain { .. }, tag: None, .. }
                if matches!(&*value, "" | "~" | "null" | "Null" | "NULL") =>
            {
                YamlValue::Null
            }
            Event::Scalar { value, .. } => {
                self.expanded_bytes += value.len();
                YamlValue::Text(value)
            }
            Event::SequenceStart { .. } => YamlValue::List(
                (0..)
                    .map_while(|length| self.read_child(depth, length).transpose())
                    .collect::<Result<_, _>>()?,
            ),
            Event::MappingStart { .. } => YamlValue::Map(self.read_map_entries(depth)?.into()),
            alias => {
                let anchored_node = alias.alias_id().and_then(|id| self.anchors.get(&id));
                let (node, anchor_bytes) = anchored_node.ok_or_else(|| {
                    position.to_diagnostic("the YAML alias is recursive, because its anchor is on an enclosing node: replace the alias with a value")
                })?;
                self.expanded_bytes += anchor_bytes;
                if self.expanded_bytes > MAX_EXPANDED_BYTES {
                    return Err(position.to_diagnostic(format!(
                        "the file is at least {} bytes after alias expansion, which exceeds the limit of {MAX_EXPANDED_BYTES} bytes: use fewer aliases",
                        self.expanded_bytes
                    )));
                }
                let node = node.clone();
                self.reserve_memory(position, node.estimate_copy_bytes())?;
                return Ok(node);
            }
        };
        let node = YamlNode { position, value };
        // An anchor has a second copy, in a hash map that may be half empty.
        self.reserve_memory(
            position,
            node.estimate_copy_bytes() * if anchor.is_some() { 4 } else { 1 },
        )?;
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, (node.clone(), self.expanded_bytes - bytes_before));
        }
        Ok(node)
    }

    fn read_map_entries(&mut self, depth: usize) -> Result<Vec<MapEntry<'a>>, Diagnostic> {
        let (mut entries, mut merge_sources) = (Vec::new(), Vec::new());
        let mut key_indexes = HashMap::default();
        while let Some(key) = self.read_child(depth, entries.len() + merge_sources.len())? {
            let Some(node) = self.read_child(depth, 0)? else { break };
            match key.value {
                YamlValue::Text(text) if text == "<<" => merge_sources.push(node),
                YamlValue::Text(text) => {
                    let entry = MapEntry { key: text.clone(), position: key.position, node };
                    let index = *key_indexes.entry(text).or_insert(entries.len());
                    match entries.get_mut(index) {
                        None => entries.push(entry),
                        Some(earlier_entry) => {
                            self.handle_duplicate_key(earlier_entry, entry, depth)
                        }
                    }
                }
                _ => self.diagnostics.push(key.position.to_diagnostic(format!(
                    "the map key is {}: expected a string, quoted if necessary",
                    key.describe_type()
                ))),
            }
        }
        let sources = merge_sources.iter().flat_map(|node| match &node.value {
            YamlValue::List(nodes) => nodes,
            _ => std::slice::from_ref(node),
        });
        for source in sources {
            match &source.value {
                YamlValue::Map(merged_entries) => {
                    for entry in merged_entries.iter() {
                        if key_indexes.insert(entry.key.clone(), 0).is_none() {
                            let key_bytes = size_of::<YamlNode>() + entry.key.len();
                            self.reserve_memory(
                                source.position,
                                key_bytes + entry.node.estimate_copy_bytes(),
                            )?;
                            entries.push(entry.clone());
                        }
                    }
                }
                _ => self.diagnostics.push(source.position.to_diagnostic(format!(
                    "the value of the merge key `<<` is {}: expected a map, or an alias of a map",
                    source.describe_type()
                ))),
            }
        }
        Ok(entries)
    }

    fn handle_duplicate_key(
        &mut self,
        earlier_entry: &mut MapEntry<'a>,
        entry: MapEntry<'a>,
        depth: usize,
    ) {
        let cause = format!(
            "`{}` is a duplicate of the key on line {}",
            entry.key, earlier_entry.position.line
        );
        match &mut self.duplicate_key_warnings {
            Some(warnings) if depth > 0 => {
                warnings
                    .push(entry.position.to_diagnostic(format!("{cause}: the last value is used")));
                *earlier_entry = entry;
            }
            _ => self
                .diagnostics
                .push(entry.position.to_diagnostic(format!("{cause}: remove or rename one key"))),
        }
    }

    fn diagnose_scan_error(&self, error: &ScanError) -> Diagnostic {
        let position = to_source_position(error.marker());
        let line =
            self.text.lines().nth(position.line.saturating_sub(1) as usize).unwrap_or_default();
        let starts_with_unquoted_symbol =
            |rest: &str| rest.trim_start().starts_with(['*', '@', '?']);
        let is_named_alias = |rest: &str| rest.starts_with(|c: char| c.is_alphabetic());
        let remedy = if error.info().contains("unknown anchor")
            && line.split('*').skip(1).any(is_named_alias)
        {
            "define the anchor earlier in the same YAML document, for example under a top-level `x-` key"
        } else if line.split([':', '[', '-']).skip(1).any(starts_with_unquoted_symbol) {
            "quote a schedule that starts with `*`, `@` or `?`, such as \"*/5 * * * *\""
        } else if line.trim_start_matches(' ').starts_with('\t') {
            "indent with spaces, not tabs"
        } else if self.text.contains('\u{a0}') {
            "replace the file's non-breaking spaces with ASCII spaces"
        } else {
            "check the indentation, and quote a value that contains `: ` or starts with a symbol"
        };
        position.to_diagnostic(format!("invalid YAML ({}): {remedy}", error.info()))
    }
}
