//! The console's two graphics: a column chart of daily spend, and a bar that shows a proportion.

use catraca_tower::Timestamp;
use catraca_tower::books::{Amount, Spend};
use maud::{Markup, html};

use super::layout::{count, date, money};

/// A day's width and the chart's height, in SVG coordinates. The chart is stretched to the width of its card.
const SLOT: usize = 10;
const HEIGHT: i128 = 100;

/// The date of a sum that is grouped by `day`, such as `2030-01-31`.
pub(super) fn day_of(sum: &Spend) -> &str {
    sum.subject.get("day").map_or("", String::as_str)
}

/// Draws the daily spend chart. `sums` are grouped by `day`, and may include the same day more than once.
pub(super) fn spend_by_day(days: &[Timestamp], sums: &[Spend]) -> Markup {
    let columns = Vec::from_iter(days.iter().map(|start| {
        let day = date(*start);
        let of_day = || sums.iter().filter(|it| day_of(it) == day);
        let (micros, calls) = (
            of_day().map(|it| it.amount.as_micros()).sum::<i128>(),
            of_day().map(|it| it.calls).sum::<u64>(),
        );
        (day, micros, calls)
    }));
    let total = Amount::from_micros(columns.iter().map(|it| it.1).sum());
    let calls: u64 = columns.iter().map(|it| it.2).sum();
    let top = round_up(columns.iter().map(|it| it.1).max().unwrap_or(0));
    if calls == 0 && total == Amount::ZERO {
        return html! { p.empty { "Nothing was charged in the last " (days.len()) " days." } };
    }

    html! {
        p.total { strong { (money(total)) } " for " (count(calls)) @if calls == 1 { " call" } @else { " calls" } }
        .chart {
            .scale { @for part in [2, 1, 0] { span { (money(Amount::from_micros(top * part / 2))) } } }
            svg role="img" aria-label="Spend by day" viewBox={ "0 0 " (days.len() * SLOT) " " (HEIGHT) } preserveAspectRatio="none" {
                @for y in [0, HEIGHT / 2, HEIGHT] { line x1="0" x2=(days.len() * SLOT) y1=(y) y2=(y) {} }
                @for (place, (day, micros, calls)) in columns.iter().enumerate() {
                    @let height = if *micros > 0 { (micros * HEIGHT / top).max(1) } else { 0 };
                    g {
                        title { (day) ": " (money(Amount::from_micros(*micros))) ", calls: " (count(*calls)) }
                        rect.slot x=(place * SLOT) y="0" width=(SLOT) height=(HEIGHT) {}
                        rect x=(place * SLOT + 1) y=(HEIGHT - height) width=(SLOT - 2) height=(height) {}
                    }
                }
            }
            .days { span { (columns[0].0) } span { "today" } }
        }
    }
}

/// The top of a chart's scale: the least of 2, 4, 6, 8 and 10 times a power of ten that `micros` fits under.
fn round_up(micros: i128) -> i128 {
    let step = 2 * 10_i128.pow(micros.max(1).ilog10());
    (micros.max(1) + step - 1) / step * step
}

/// Draws `part` as a proportion of `whole`. `tone` is a CSS class.
pub(super) fn bar(part: i128, whole: i128, tone: &str) -> Markup {
    let percent = if part <= 0 && whole > 0 {
        0
    } else {
        (part.max(1) * 100 / whole.max(1)).clamp(1, 100)
    };
    html! {
        svg.bar.(tone) role="img" aria-label={ (percent) "%" } {
            rect.track width="100%" height="100%" rx="4" {}
            rect width={ (percent) "%" } height="100%" rx="4" {}
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn scale_ends_at_a_round_number_that_fits_the_tallest_column() {
        let tops = [-5, 0, 1, 9_650_000, 10_000_000, 41_000_000].map(super::round_up);
        assert_eq!(tops, [2, 2, 2, 10_000_000, 20_000_000, 60_000_000]);
    }
}
