//! The JSON object that represents a large output in the log and in history:
//!
//! ```json
//! {"$blob":{"id":"9f86…-273010","omitted_keys":["file"]},"file":"[276001 bytes omitted]","rows":3000}
//! ```
//!
//! It has the small values, so that `if`, variables and SQL read them without the blob. A task cannot write the key `$blob`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{ItemMatching, TaskOutput, ValueGroup, json};
use crate::TaskItems;
use crate::blob::BlobId;
use crate::inputs::MAX_TOTAL_BYTES;

pub(super) const BLOB_KEY: &str = "$blob";
const SUMMARY_PREFIX: &str = r#"{"$blob":"#;

/// Limits the values in a summary, so that a large output costs the log less than a medium one.
const MAX_VALUE_BYTES: usize = 16 * 1024;
/// Limits the total length of the keys, which a summary lists even if their values are omitted.
const MAX_KEY_BYTES: usize = 8 * 1024;

#[derive(Serialize, Deserialize)]
struct BlobHeader {
    id: String,
    omitted_keys: Vec<String>,
}

pub(super) fn is_summary(text: &str) -> bool {
    text.starts_with(SUMMARY_PREFIX)
}

impl TaskOutput {
    /// Returns the summary that names the blob of [`Self::as_str`]. It omits the largest values.
    pub fn summarize_output(&self) -> Result<Self, String> {
        let (mut groups, mut key_bytes) = (BTreeMap::<_, ValueGroup>::new(), 0);
        for (key, value) in self.iter_members() {
            key_bytes += if groups.contains_key(&key) { 0 } else { key.len() };
            (key_bytes <= MAX_KEY_BYTES).ok_or_else(|| {
                format!(
                    "the distinct keys of an output of more than {} KiB exceed the limit of {MAX_KEY_BYTES} bytes: put the values in a list or a nested object",
                    Self::MAX_INLINE_BYTES >> 10
                )
            })?;
            groups.entry(key).or_default().add_value(value);
        }
        let mut members =
            Vec::from_iter(groups.into_iter().map(|(key, group)| (key, group.into_json())));
        members.sort_by_key(|(_, json)| json.len());
        let id = BlobId::from_contents(self.0.as_bytes()).to_string();
        let (mut header, mut value_bytes) = (BlobHeader { id, omitted_keys: Vec::new() }, 0);
        for (key, json) in &mut members {
            value_bytes += json.len();
            if value_bytes > MAX_VALUE_BYTES {
                *json = format!(r#""[{} bytes omitted]""#, json.len());
                header.omitted_keys.push(key.to_string());
            }
        }
        let header = serde_json::to_string(&header).expect("encoding strings as JSON cannot fail");
        members.insert(0, (BLOB_KEY.into(), header));
        Ok(Self(json::format_object(members).into()))
    }

    fn read_header(&self) -> Option<BlobHeader> {
        let json = self.0.strip_prefix(SUMMARY_PREFIX)?;
        BlobHeader::deserialize(&mut serde_json::Deserializer::from_str(json)).ok()
    }

    /// Returns the blob that has the whole output, if this is a summary.
    pub fn get_blob_id(&self) -> Option<BlobId> {
        self.read_header()?.id.parse().ok()
    }

    /// Returns the blob that has the whole output, if this is a summary that omits a key for which `is_required` is true.
    pub fn find_required_blob(&self, is_required: impl Fn(&str) -> bool) -> Option<BlobId> {
        let header = self.read_header()?;
        header.omitted_keys.iter().any(|key| is_required(key)).then(|| header.id.parse().ok())?
    }

    /// Returns the blob that has the values of `key`, if this is a summary that omits them.
    pub fn find_blob_of_key(&self, key: &str) -> Option<BlobId> {
        self.find_required_blob(|other_key| ItemMatching::Normalized.matches_key(other_key, key))
    }

    /// Returns the output whose summary names a blob with `contents`.
    pub fn from_blob(contents: &[u8]) -> Self {
        Self(String::from_utf8_lossy(contents).into())
    }

    /// Lists the blobs that [`Self::load_items`] reads, or fails if they exceed the limit.
    pub fn list_item_blobs<'a>(
        outputs: impl Iterator<Item = &'a Self>,
        key: &str,
    ) -> Result<Vec<BlobId>, String> {
        let ids = Vec::from_iter(outputs.filter_map(|output| output.find_blob_of_key(key)));
        match ids.iter().map(|id| id.get_byte_count()).fold(0, u64::saturating_add) {
            ..=MAX_TOTAL_BYTES => Ok(ids),
            byte_count => Err(format!(
                "its outputs are {byte_count} bytes, which exceeds the limit of {MAX_TOTAL_BYTES} bytes: write less data to STAGGER_OUTPUT"
            )),
        }
    }

    /// Like [`Self::collect_items`], but calls `read_blob` for each summary that omits `key`.
    pub fn load_items<'a>(
        outputs: impl Iterator<Item = &'a Self> + Clone,
        key: &str,
        read_blob: impl Fn(BlobId) -> Result<bytes::Bytes, String>,
    ) -> Result<TaskItems, String> {
        Self::list_item_blobs(outputs.clone(), key)?;
        let load_output = |output: &Self| match output.find_blob_of_key(key) {
            Some(id) => read_blob(id).map(|contents| Self::from_blob(&contents)),
            None => Ok(output.clone()),
        };
        let outputs = outputs.map(load_output).collect::<Result<Vec<_>, _>>()?;
        Ok(Self::collect_items(outputs.iter(), key, ItemMatching::Normalized))
    }
}
