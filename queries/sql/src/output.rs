//! Encodes query results one record batch at a time.

use std::collections::HashSet;
use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, DurationMicrosecondArray, RecordBatch, RecordBatchOptions,
};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Field, FieldRef, IntervalMonthDayNanoType, Schema, SchemaRef, TimeUnit,
};
use arrow::error::ArrowError;
use arrow::ipc::writer::StreamWriter;
use arrow::json::writer::JsonArray;
use arrow::json::{ArrayWriter, WriterBuilder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use bytes::Bytes;
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use parking_lot::Mutex;
use stagger_history::column::replace_string_views;
use stagger_model::ResultFormat;
use stagger_model::text::escape_cell_for_spreadsheet;

use crate::dialect::{self, Interval};

/// An output buffer that is shared with a format writer, so that encoded bytes can be drained before the writer finishes.
#[derive(Clone, Default)]
struct SharedBuffer(Arc<Mutex<Vec<u8>>>);

impl Write for SharedBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) struct ResultEncoder {
    buffer: SharedBuffer,
    schema: SchemaRef,
    writer: FormatWriter,
}

enum FormatWriter {
    Json(ArrayWriter<SharedBuffer>),
    Csv(Box<csv::Writer<SharedBuffer>>),
    Arrow(Box<StreamWriter<SharedBuffer>>),
    Parquet(Box<ArrowWriter<SharedBuffer>>),
    Cells,
}

impl ResultEncoder {
    pub fn new(format: ResultFormat, schema: &Schema) -> Result<Self> {
        let schema = create_output_schema(format, schema);
        let buffer = SharedBuffer::default();
        let writer = match format {
            ResultFormat::Json => FormatWriter::Json(
                WriterBuilder::new()
                    .with_explicit_nulls(true)
                    .build::<_, JsonArray>(buffer.clone()),
            ),
            ResultFormat::Arrow => {
                FormatWriter::Arrow(StreamWriter::try_new(buffer.clone(), &schema)?.into())
            }
            ResultFormat::Parquet => {
                let properties = WriterProperties::builder()
                    .set_compression(Compression::ZSTD(Default::default()))
                    .build();
                FormatWriter::Parquet(
                    ArrowWriter::try_new(buffer.clone(), schema.clone(), Some(properties))?.into(),
                )
            }
            ResultFormat::Cells => {
                let describe_column = |field: &FieldRef| serde_json::json!({ "name": field.name(), "is_number": field.data_type().is_numeric() });
                let columns: Vec<_> = schema.fields().iter().map(describe_column).collect();
                write_json_line(buffer.clone(), &columns)?;
                FormatWriter::Cells
            }
            ResultFormat::Csv => {
                let mut writer = csv::Writer::from_writer(buffer.clone());
                write_record(&mut writer, &list_column_names(&schema))?;
                FormatWriter::Csv(writer.into())
            }
        };
        Ok(Self { buffer, schema, writer })
    }

    pub fn write_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        let arrays = batch.columns().iter().zip(self.schema.fields());
        let arrays = arrays
            .map(|(array, field)| convert_column(array, field.data_type()))
            .collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let batch = &RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?;
        match &mut self.writer {
            FormatWriter::Json(writer) => writer.write(batch)?,
            FormatWriter::Arrow(writer) => writer.write(batch)?,
            FormatWriter::Parquet(writer) => writer.write(batch)?,
            FormatWriter::Csv(writer) => {
                for row in format_cells(batch)? {
                    write_record(
                        writer,
                        &Vec::from_iter(row.into_iter().map(Option::unwrap_or_default)),
                    )?;
                }
            }
            FormatWriter::Cells => format_cells(batch)?
                .iter()
                .try_for_each(|row| write_json_line(self.buffer.clone(), row))?,
        }
        Ok(())
    }

    pub fn take_chunk(&mut self, min_bytes: usize) -> Option<Bytes> {
        let mut bytes = self.buffer.0.lock();
        (bytes.len() >= min_bytes).then(|| std::mem::take(&mut *bytes).into())
    }

    pub fn finish_encoding(mut self) -> Result<Bytes> {
        match &mut self.writer {
            FormatWriter::Json(writer) => {
                writer.finish().and_then(|()| Ok(self.buffer.write_all(b"\n")?))?
            }
            FormatWriter::Arrow(writer) => writer.finish()?,
            FormatWriter::Parquet(writer) => drop(writer.finish()?),
            FormatWriter::Csv(writer) => writer.flush()?,
            FormatWriter::Cells => {}
        }
        Ok(self.take_chunk(0).unwrap_or_default())
    }
}

fn write_record(writer: &mut csv::Writer<SharedBuffer>, cells: &[String]) -> io::Result<()> {
    cells
        .iter()
        .try_for_each(|cell| writer.write_field(escape_cell_for_spreadsheet(cell).as_bytes()))?;
    Ok(writer.write_record(None::<&[u8]>)?)
}

fn list_column_names(schema: &SchemaRef) -> Vec<String> {
    schema.fields().iter().map(|field| field.name().clone()).collect()
}

fn write_json_line(mut buffer: SharedBuffer, value: &impl serde::Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    buffer.write_all(&line)
}

fn format_cells(batch: &RecordBatch) -> Result<Vec<Vec<Option<String>>>, ArrowError> {
    let (options, mut rows) = (FormatOptions::default(), vec![Vec::new(); batch.num_rows()]);
    for column in batch.columns() {
        let (formatter, nulls) =
            (ArrayFormatter::try_new(column, &options)?, column.logical_nulls());
        for (index, row) in rows.iter_mut().enumerate() {
            let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(index));
            row.push(is_valid.then(|| formatter.value(index).try_to_string()).transpose()?);
        }
    }
    Ok(rows)
}

/// Converts interval columns to text or, for Arrow and Parquet, to durations. JSON objects and Parquet files require unique
/// column names, so a duplicate name gets a numeric suffix: `state`, `state_2`.
fn create_output_schema(format: ResultFormat, schema: &Schema) -> SchemaRef {
    let needs_unique_names = matches!(format, ResultFormat::Json | ResultFormat::Parquet);
    let names: HashSet<_> =
        schema.fields().iter().map(|field| dialect::get_column_name(field.name())).collect();
    let mut used_names = HashSet::new();
    let convert_field = |field: &FieldRef| {
        let original_name = dialect::get_column_name(field.name());
        let mut name = original_name.to_owned();
        let mut alternatives = (2..)
            .map(|number| format!("{original_name}_{number}"))
            .filter(|name| !names.contains(&**name));
        while needs_unique_names && !used_names.insert(name.clone()) {
            name = alternatives.next().expect("the sequence is infinite");
        }
        let data_type = match (field.data_type(), format) {
            (DataType::Interval(_), ResultFormat::Arrow | ResultFormat::Parquet) => {
                DataType::Duration(TimeUnit::Microsecond)
            }
            (DataType::Interval(_), _) => DataType::Utf8,
            (other, _) => other.clone(),
        };
        Field::clone(field).with_name(name).with_data_type(data_type)
    };
    replace_string_views(&Schema::new(Vec::from_iter(schema.fields().iter().map(convert_field))))
}

fn convert_column(array: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    let Some(intervals) = array.as_primitive_opt::<IntervalMonthDayNanoType>() else {
        return Ok(cast(array, target)?);
    };
    if *target == DataType::Utf8 {
        return Ok(cast(&dialect::format_array_as_text(array)?, target)?);
    }
    let to_micros = |interval: Interval| match (
        interval.months,
        interval.get_total_micros().try_into(),
    ) {
        (0, Ok(micros)) => Ok(micros),
        _ => exec_err!(
            "cannot convert interval '{interval}' to a duration because it has a month component or exceeds 64 bits of microseconds: cast the interval to text"
        ),
    };
    let durations =
        intervals.iter().map(|value| value.map(|value| to_micros(value.into())).transpose());
    Ok(Arc::new(durations.collect::<Result<DurationMicrosecondArray>>()?))
}
