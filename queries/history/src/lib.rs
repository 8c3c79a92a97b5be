//! Declares the tables of history, and writes, compacts and reads their Arrow files. It does not depend on DataFusion.

pub mod aggregate;
pub mod column;
mod decode;
mod files;
mod lookup;
mod repair;
pub mod scan;
mod snapshot;
mod source;
mod store;
mod tables;

pub use files::FileIntegrityError;
pub use lookup::{AttemptDetails, AttemptRole, AttemptSummary, AttemptUrgency, TryAttempts};
pub use lookup::{
    AttemptQuery, AuditQuery, HistoryReader, JobLaunchCount, JobPoolUsage, PoolMinuteUsage,
    PoolUsage, RunQuery,
};
pub use lookup::{BackfillQuery, BackfillRunRow};
pub use lookup::{CountedPage, PageQuery, RunOrder};
pub use repair::{FileRepairer, UNREPAIRABLE_MESSAGE};
pub use snapshot::{FetchCallback, OmittedFileRecord, QuerySnapshot, RepairCallback};
pub use source::ErasedTableSource;
pub use store::ArrowHistory;
pub use tables::TABLES;
