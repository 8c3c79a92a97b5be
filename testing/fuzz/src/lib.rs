//! The fuzz targets, of which `FUZZ_TARGET` selects one. `testing/fuzz/run` builds and runs them.

mod parsers;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use stagger_cluster::formats::{ROOT_TYPES, RootType, transcode_snapshot};
use stagger_migration::convert_log_entry;
use stagger_model::format::{MIN_VERSION, write_frame};

use parsers::{PARSER_TARGETS, ParserTarget};

static TARGET: LazyLock<String> =
    LazyLock::new(|| env::var("FUZZ_TARGET").expect("FUZZ_TARGET names a target"));

pub fn run_target(bytes: &[u8]) {
    match TARGET.as_str() {
        "entry" | "messages" => list_target_roots().for_each(|root| verify_round_trip(root, bytes)),
        "snapshot" => verify_snapshot(bytes),
        "format_1" => {
            verify_snapshot(bytes);
            convert_log_entry(bytes).ok();
        }
        _ if let Some(target) = find_parser_target() => {
            (target.verify_input)(&String::from_utf8_lossy(bytes));
        }
        name => panic!("unknown target {name}: use one that `testing/fuzz/run` lists"),
    }
}

fn find_parser_target() -> Option<&'static ParserTarget> {
    PARSER_TARGETS.iter().find(|target| target.name == *TARGET)
}

fn list_target_roots() -> impl Iterator<Item = &'static RootType> {
    let roots = ROOT_TYPES.iter().filter(|(name, _)| *name != "ReplicatedState");
    roots.filter(|(name, _)| (*name == "Proposal") == (*TARGET == "entry"))
}

fn verify_round_trip(root: &RootType, bytes: &[u8]) {
    if let Ok((_, encoding)) = root.1(bytes) {
        verify_encoding(root, &encoding);
    }
}

/// Asserts that `encoding`, which the encoder wrote, decodes to a value with the same encoding.
fn verify_encoding((name, transcode_value): &RootType, encoding: &[u8]) {
    let (_, second_encoding) = transcode_value(encoding).expect(name);
    assert_eq!(encoding, second_encoding, "{name}");
}

/// `bytes` is a snapshot file without its checksum.
fn verify_snapshot(bytes: &[u8]) {
    if let Ok((header, state)) = transcode_snapshot(&append_checksum(bytes)) {
        for (name, encoding) in [("SnapshotHeader", header), ("ReplicatedState", state)] {
            verify_encoding(ROOT_TYPES.iter().find(|root| root.0 == name).unwrap(), &encoding);
        }
    }
}

fn append_checksum(bytes: &[u8]) -> Vec<u8> {
    [bytes, &crc32fast::hash(bytes).to_le_bytes()].concat()
}

/// Writes the target's seeds to `FUZZ_CORPUS`, if it is set.
pub fn write_seeds() {
    let Some(corpus) = env::var_os("FUZZ_CORPUS").map(PathBuf::from) else { return };
    let seeds = find_parser_target().map_or_else(list_decoder_seeds, |target| {
        (target.list_seeds)().into_iter().map(Vec::from).collect()
    });
    for seed in seeds {
        fs::write(corpus.join(format!("seed-{:08x}", crc32fast::hash(&seed))), seed).unwrap();
    }
}

/// Returns the golden samples and the contents of the format 1 fixture.
fn list_decoder_seeds() -> Vec<Vec<u8>> {
    let fixture = PathBuf::from(env::var_os("FUZZ_FIXTURE").expect("FUZZ_FIXTURE is a directory"));
    let old_snapshot = fs::read(fixture.join("data/snapshot")).unwrap();
    let old_log = fs::read(fixture.join("data/log/r-00_000_000_000_000_000_000.wal")).unwrap();
    let old_records = list_log_records(&old_log);

    let mut seeds: Vec<_> = list_target_roots().flat_map(|root| read_samples(root.0)).collect();
    match TARGET.as_str() {
        "entry" => seeds.extend(old_records.flat_map(convert_log_entry).flatten()),
        "snapshot" => {
            let (header, old_state) = transcode_snapshot(&old_snapshot).unwrap();
            let mut prefix = vec![MIN_VERSION];
            write_frame(&mut prefix, &header).unwrap();
            let states = read_samples("ReplicatedState").into_iter().chain([old_state]);
            seeds = states.map(|state| [&prefix[..], &state, &[0; 8]].concat()).collect();
        }
        "format_1" => {
            let snapshot = &old_snapshot[..old_snapshot.len() - size_of::<u32>()];
            seeds = old_records.chain([snapshot]).map(Vec::from).collect();
        }
        _ => {}
    }
    seeds
}

fn read_samples(root: &str) -> Vec<Vec<u8>> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../formats/golden");
    let (prefix, mut samples) = (format!("sample {root} "), Vec::new());
    for entry in fs::read_dir(directory).unwrap() {
        let text = fs::read_to_string(entry.unwrap().path()).unwrap();
        let lines = text.lines().filter_map(|line| line.strip_prefix(&prefix));
        samples.extend(lines.map(|digits| hex::decode(digits).unwrap()));
    }
    samples
}

/// Finds the values in a Raft log file, each of which follows its length and the complement of its length.
fn list_log_records(log: &[u8]) -> impl Iterator<Item = &[u8]> {
    (0..log.len()).filter_map(|offset| {
        let (length, rest) = log[offset..].split_first_chunk()?;
        let (complement, rest) = rest.split_first_chunk()?;
        let length = u32::from_be_bytes(*length);
        rest.get(..length as usize).filter(|_| u32::from_be_bytes(*complement) == !length)
    })
}
