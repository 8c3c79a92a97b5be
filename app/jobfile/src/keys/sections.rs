//! The top-level keys of a job file.

use super::calendar::CALENDAR_FILE_FIELDS;
use super::pool::POOL_KEYS;
use crate::declaration::DefaultValue::*;
use crate::declaration::FieldDescriptor;
use crate::declaration::ValueType::*;

/// The prefix of a top-level key that is ignored, so that its value can define YAML anchors.
pub(crate) const EXTENSION_PREFIX: &str = "x-";

pub(crate) const SECTIONS: [FieldDescriptor; 4] = [
    FieldDescriptor {
        name: "defaults",
        value_type: Job,
        default: Unset,
        example: "{ timezone: Europe/Berlin }",
        meaning: "Job keys and task keys for every job in this file. If the file has [several \
            YAML documents](job-files.md#several-documents), `defaults` beside `jobs` apply only to those jobs.",
    },
    FieldDescriptor {
        name: "pools",
        value_type: Map(&AnyOf(&[Count, Object(&POOL_KEYS)])),
        default: Unset,
        example: "{ warehouse: 8 }",
        meaning: "[Pools](herd-control.md#pools) by name. A number is shorthand for `slots`.",
    },
    FieldDescriptor {
        name: "calendars",
        value_type: Map(&OneOrMany(&AnyOf(&[
            Scalar("date or file"),
            Object(&CALENDAR_FILE_FIELDS),
        ]))),
        default: Unset,
        example: "{ holidays: [2027-05-31, holidays.ics] }",
        meaning: "[Calendars](schedules.md#calendars) by name, each a list of dates and `.ics` \
            files.",
    },
    FieldDescriptor {
        name: "jobs",
        value_type: Map(&Job),
        default: Unset,
        example: "{ sales.load: { run: ./load.sh } }",
        meaning: "Jobs by name. The part of a name before the first dot is the job's team.",
    },
];
