//! A log as a stream of requests, in the order of their times.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, stdin};
use std::path::Path;

use anyhow::{Context, Result, bail};
use catraca_http::Timestamp;
use catraca_http::simulation::LoggedRequest;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::access_log;
use super::json_lines::{self, Order};
use super::start_order::StartOrder;

const MAX_LINE_BYTES: usize = 1 << 20;
const GZIP_START: &[u8] = b"\x1f\x8b";

pub struct Log {
    reader: Box<dyn BufRead>,
    line: Vec<u8>,
    number: u64,
    latest: Timestamp,
    of_gateway: StartOrder,
    flaws: Flaws,
}

#[derive(Default)]
pub struct Flaws {
    pub skipped: u64,
    first_skipped: Option<String>,
    pub out_of_order: u64,
}

impl Log {
    /// `-` is stdin.
    pub fn open(path: &Path) -> Result<Self> {
        let (source, progress): (Box<dyn Read>, _) = if path == Path::new("-") {
            (Box::new(stdin()), progress(None)?)
        } else {
            let file = File::open(path)?;
            let length = file.metadata()?.len();
            (Box::new(file), progress(Some(length))?)
        };
        let mut reader = BufReader::with_capacity(1 << 16, progress.wrap_read(source));
        if reader.fill_buf()?.starts_with(GZIP_START) {
            bail!("it is compressed with gzip: pipe it in, as in `zcat FILE | catraca simulate -`");
        }
        Ok(Self {
            reader: Box::new(reader),
            line: Vec::new(),
            number: 0,
            latest: Timestamp::default(),
            of_gateway: StartOrder::default(),
            flaws: Flaws::default(),
        })
    }

    /// The next request and its time. An out-of-order request gets the latest timestamp seen so far.
    pub fn next_request(&mut self) -> Result<Option<(Timestamp, LoggedRequest)>> {
        let Some((at, request)) = self.next_as_logged()? else {
            return Ok(None);
        };
        self.flaws.out_of_order += u64::from(at < self.latest);
        self.latest = self.latest.max(at);
        Ok(Some((self.latest, request)))
    }

    fn next_as_logged(&mut self) -> Result<Option<(Timestamp, LoggedRequest)>> {
        loop {
            if let Some(ready) = self.of_gateway.pop_ready() {
                return Ok(Some(ready));
            }
            if !self.read_line().context("cannot read the log")? {
                return Ok(self.of_gateway.pop());
            }
            match parse(&self.line) {
                Ok(None) => {}
                Ok(Some((at, request, Order::ByStart))) => return Ok(Some((at, request))),
                Ok(Some((at, request, Order::ByEnd))) => {
                    self.of_gateway.push(at, self.number, request);
                }
                Err(cause) => {
                    self.flaws.skipped += 1;
                    let first = &mut self.flaws.first_skipped;
                    first.get_or_insert_with(|| format!("line {}: {cause:#}", self.number));
                }
            }
        }
    }

    /// Reads the next line, and truncates an overlong one to one byte over the limit. Returns false at the end of the
    /// log.
    fn read_line(&mut self) -> std::io::Result<bool> {
        self.line.clear();
        self.number += 1;
        let mut start = self.reader.by_ref().take(MAX_LINE_BYTES as u64 + 1);
        start.read_until(b'\n', &mut self.line)?;
        if self.line.len() > MAX_LINE_BYTES && !self.line.ends_with(b"\n") {
            self.reader.skip_until(b'\n')?;
        }
        Ok(!self.line.is_empty())
    }

    /// Clears the progress bar, and returns the problems found in the log.
    pub fn finish(self) -> Flaws {
        self.flaws
    }
}

impl Flaws {
    pub fn warnings(&self) -> Vec<String> {
        let skipped = self.first_skipped.as_ref().map(|first| {
            format!(
                "{} of the lines cannot be read, and the first is {first}",
                self.skipped
            )
        });
        let out_of_order = (self.out_of_order > 0).then(|| {
            format!(
                "{} of the lines are out of order, and count at the latest time before them",
                self.out_of_order
            )
        });
        skipped.into_iter().chain(out_of_order).collect()
    }
}

/// A progress bar, which shows only on a terminal.
fn progress(length: Option<u64>) -> Result<ProgressBar> {
    let (bar, template) = match length {
        Some(length) => (
            ProgressBar::new(length),
            "{wide_bar} {bytes} of {total_bytes}, {eta} left",
        ),
        None => (ProgressBar::no_length(), "{spinner} {bytes}"),
    };
    let bar = bar.with_style(ProgressStyle::with_template(template)?);
    Ok(bar.with_finish(ProgressFinish::AndClear))
}

/// `None` for a blank line.
fn parse(line: &[u8]) -> Result<Option<(Timestamp, LoggedRequest, Order)>> {
    if line.len() > MAX_LINE_BYTES {
        bail!("it is longer than 1 MiB");
    }
    let line = String::from_utf8_lossy(line);
    let ((at, request), order) = match line.trim_start_matches('\u{feff}').trim() {
        "" => return Ok(None),
        lines if lines.contains('\r') => {
            bail!("it has a carriage return inside: end each line with a line feed")
        }
        json if json.starts_with('{') => json_lines::parse(json)?,
        line => (access_log::parse(line)?, Order::ByStart),
    };
    let at = u64::try_from(at.as_microsecond())
        .ok()
        .map(Timestamp::from_unix_micros);
    let at = at
        .filter(|it| *it < Timestamp::MAX)
        .context("its time is before 1970, or centuries ahead")?;
    Ok(Some((at, request, order)))
}
