//! OpenAPI schemas for the types that serialize as strings.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::{JobName, LaunchName, PoolName, TaskName, Team, Timestamp};

macro_rules! impl_string_schema {
    ($($name:ident: $example:literal $(as $format:literal)?,)+) => {$(
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": "string", $("format": $format,)? "examples": [$example] })
            }
        }
    )+};
}

impl_string_schema! {
    JobName: "sales.nightly",
    LaunchName: "sales.nightly@2027-01-02T23:00:00Z",
    PoolName: "warehouse",
    TaskName: "extract",
    Team: "sales",
    Timestamp: "2027-01-02T23:00:00Z" as "date-time",
}
