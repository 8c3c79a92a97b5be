use minicbor::{Decode, Encode};
use stagger_model::format::encode_value;

use super::*;

/// Declares the types, and their source text as `SOURCE`, in the module `$name`.
macro_rules! define_version {
    ($name:ident { $($item:item)+ }) => {
        mod $name {
            use super::*;

            $($item)+

            pub const SOURCE: &str = stringify!($($item)+);
            pub const ROOTS: &[RootType] = &[("Record", |bytes| {
                let record: Record = minicbor::decode(&bytes[1..])?;
                let encoding = encode_value(&record);
                Ok((Box::new(record), encoding))
            })];
        }
    };
}

define_version!(original {
    #[derive(Debug, Encode, Decode)]
    struct Record { #[n(0)] first: u32, #[n(1)] state: State }
    #[derive(Debug, Encode, Decode)]
    enum State { #[n(0)] Open }
});

define_version!(compatible {
    #[derive(Debug, Encode, Decode)]
    struct Record { #[n(0)] first: u32, #[n(1)] state: State, #[cbor(n(2), tag(1003))] note: Option<String> }
    #[derive(Debug, Encode, Decode)]
    enum State { #[n(0)] Open, #[cbor(n(1), tag(1003))] Closed(#[n(0)] bool, #[n(1)] bool) }
});

define_version!(written_when_unset {
    #[derive(Debug, Encode, Decode)]
    struct Record { #[n(0)] first: u32, #[n(1)] state: State, #[cbor(n(2), tag(1003), default)] count: u32 }
    #[derive(Debug, Encode, Decode)]
    enum State { #[n(0)] Open }
});

fn verify_source(source: &str, roots: &[RootType]) -> Result<(String, String), String> {
    let parse_schema = |source: &str| Schema::from_sources(&[(source.into(), true)]);
    let (golden_text, _) =
        verify_golden_text(&parse_schema(original::SOURCE), original::ROOTS, "", 2).unwrap();
    verify_golden_text(&parse_schema(source), roots, &golden_text, 3)
}

#[test]
fn appends_samples_for_tagged_additions() {
    let (new_lines, rendering) = verify_source(compatible::SOURCE, compatible::ROOTS).unwrap();
    expect_test::expect![[r#"
        Record.note = 2: Option<String>, tag 1003
        State::Closed = 1, tag 1003
        State::Closed.0 = 0: bool
        State::Closed.1 = 1: bool
        sample Record 0383018201d903eb82f5f4d903eb627334
        sample Record 0382018201d903eb82f4f5
        Record: Record { first: 1, state: Open, note: None }
        Record: Record { first: 1, state: Closed(true, false), note: Some("s4") }
        Record: Record { first: 1, state: Closed(false, true), note: None }
    "#]]
    .assert_eq(&(new_lines + &rendering));
}

#[test]
fn rejects_field_that_is_written_when_unset() {
    let error = verify_source(written_when_unset::SOURCE, written_when_unset::ROOTS).unwrap_err();
    assert!(error.contains("is encoded again as"), "{error}");
}

#[test]
fn rejects_incompatible_declarations() {
    for (text, replacement, expected_error) in [
        ("u32", "u64", "`Record.first = 0: u32` has changed to `Record.first = 0: u64`"),
        ("#[n(1)]", "#[n(2)]", "has changed to `Record.state = 2: State`"),
        ("Open", "Ready", "`State::Open = 0` is removed or renamed"),
        ("Open", "Open, #[n(1)] Closed", "State::Closed is new, and lacks the tag"),
        ("u32,", "u32, #[n(2)] last: Option<u32>,", "Record.last is new, and lacks the tag"),
        ("Open", "Open, #[cbor(n(1), tag(1004))] Closed", "State::Closed has tag 1004"),
        ("enum", "#[cbor(flat)] enum", "State has `flat`"),
        ("enum", "#[cbor(index_only)] enum", "State has `index_only`"),
        ("enum", "struct Extra; #[derive(Encode)] enum", "Extra occurs in no root type"),
    ] {
        let source = original::SOURCE.replace(text, replacement);
        let error = verify_source(&source, original::ROOTS).unwrap_err();
        assert!(error.contains(expected_error), "{replacement}: {error}");
    }
}
