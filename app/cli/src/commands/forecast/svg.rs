//! Renders a forecast as SVG: one row for launches, one row for each of the most loaded pools, and one chart per placement
//! scenario in each row.
//!
//! The only user-supplied text is pool names, which cannot contain XML special characters.

use std::fmt::Write;

use stagger_timetable::forecast::{ForecastReport, LoadSeries, ScenarioName};

const MAX_CHARTED_POOLS: usize = 3;
const CHART_WIDTH: usize = 360;
const CHART_HEIGHT: f64 = 110.0;
const COLUMN_WIDTH: usize = 384;
const ROW_HEIGHT: usize = 190;
const MARGIN: usize = 20;

const STYLE: &str = "text{font:12px system-ui,sans-serif;fill:#1f2933}.row{font-weight:600;font-size:14px}.faint{fill:#52606d}\
    .mean{stroke:#1f2933}.limit{stroke:#b42318;stroke-dasharray:5 3}";

struct ChartRow<'a> {
    title: String,
    limit: Option<u32>,
    curves: Vec<(ScenarioName, &'a LoadSeries)>,
}

pub fn render_svg(report: &ForecastReport) -> String {
    let launches =
        report.scenarios.iter().map(|scenario| (scenario.placement, &scenario.launches)).collect();
    let mut rows =
        vec![ChartRow { title: "Launches per minute".into(), limit: None, curves: launches }];
    for pool in
        report.scenarios.iter().take(1).flat_map(|scenario| &scenario.pools).take(MAX_CHARTED_POOLS)
    {
        let curves = report.scenarios.iter().filter_map(|scenario| {
            Some((scenario.placement, &scenario.find_pool_load(pool.pool.as_ref())?.slots))
        });
        let title = pool.pool.as_ref().map_or("Slot demand outside pools".into(), |name| {
            format!("Slot demand in pool {name}")
        });
        rows.push(ChartRow { title, limit: pool.limit, curves: curves.collect() });
    }

    let (width, height) =
        (MARGIN + report.scenarios.len() * COLUMN_WIDTH, 2 * MARGIN + rows.len() * ROW_HEIGHT);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}" role="img">
<title>Forecast</title><style>{STYLE}</style><rect width="100%" height="100%" fill="#fff"/>
<text class="faint" x="{MARGIN}" y="{}">{} to {}. The solid line is the mean, and a dashed one is the pool's limit.</text>
"##,
        height - MARGIN,
        report.from,
        report.to,
    );
    for (row_index, row) in rows.iter().enumerate() {
        let top = MARGIN + row_index * ROW_HEIGHT;
        writeln!(svg, r#"<text class="row" x="{MARGIN}" y="{}">{}</text>"#, top + 12, row.title)
            .ok();
        for (column, &(name, curve)) in row.curves.iter().enumerate() {
            writeln!(
                svg,
                r#"<g transform="translate({} {})">{}</g>"#,
                MARGIN + column * COLUMN_WIDTH,
                top + 44,
                render_chart(row, name, curve)
            )
            .ok();
        }
    }
    svg + "</svg>\n"
}

fn render_chart(row: &ChartRow, name: ScenarioName, curve: &LoadSeries) -> String {
    // Only charts with peaks up to 4 times `curve.peak` affect the scale, because a larger peak would flatten `curve`.
    let peaks =
        row.curves.iter().map(|(_, other)| other.peak).filter(|&peak| peak <= 4 * curve.peak);
    let y_max = peaks.max().unwrap_or(1).max(1) as f64;
    let scale_y = |value: f64| CHART_HEIGHT * (1.0 - value / y_max);
    let color = match name {
        ScenarioName::Written => "#d9822b",
        ScenarioName::Balanced => "#2f9e6e",
        _ => "#4a7fc1",
    };
    let step_width = CHART_WIDTH as f64 / curve.points.len().max(1) as f64;
    let outline: String = curve
        .points
        .iter()
        .map(|&point| format!("V{:.1}h{step_width}", scale_y(point as f64)))
        .collect();
    let render_line = |class, value: f64| {
        format!(r#"<path class="{class}" d="M0 {:.1}h{CHART_WIDTH}"/>"#, scale_y(value))
    };
    let limit = row
        .limit
        .map(f64::from)
        .filter(|&limit| limit <= y_max)
        .map(|limit| render_line("limit", limit));
    format!(
        r##"<text y="-8">{name}: peak {}, mean {:.1}</text><text class="faint" x="{CHART_WIDTH}" y="-8" text-anchor="end">0 to {y_max}</text><rect width="{CHART_WIDTH}" height="{CHART_HEIGHT}" fill="#f5f7fa"/><path fill="{color}" d="M0 {CHART_HEIGHT}{outline}V{CHART_HEIGHT}z"/>{}{}"##,
        curve.peak,
        curve.mean,
        render_line("mean", curve.mean),
        limit.unwrap_or_default(),
    )
}
