//! The console's home page: spend by day, the top spenders, and the active grants and blocks.

use std::sync::Arc;

use catraca_tower::books::{Books, Spend, SpendQuery};
use catraca_tower::{Grant, GrantKind};
use futures_util::future::join_all;
use maud::{Markup, html};

use super::chart::{bar, day_of, spend_by_day};
use super::daily_spend::DailySpend;
use super::figures::{DAYS, RecentSpend, Sources, in_time};
use super::layout::{Page, badge, count, cut_note, date, moment, money, shown, subject_link};
use crate::verbs::wording::quota_of;

const TOP_SPENDERS: usize = 8;
const MAX_GRANTS: usize = 200;

pub(super) async fn page(sources: Sources<'_>, daily_spend: &Arc<DailySpend>) -> Page {
    let balances = sources
        .books()
        .into_iter()
        .flat_map(|books| sources.policy.balances().map(move |it| (books, it)));
    let sections = join_all(Vec::from_iter(
        balances.map(|(books, it)| spending(books, it, sources, daily_spend)),
    ));
    let (sections, grants) = tokio::join!(sections, in_time(sources.gate.grants()));
    let content = html! {
        h1 { "Overview" }
        @for section in &sections { (section) }
        @if sections.is_empty() {
            section.card {
                h2 { "Spend" }
                p.empty { "This policy charges for nothing. Add a " code { "[price]" } " and a " code { "[balance]" } " to see who spends what." }
            }
        }
        section.card { h2 { "Grants and blocks" } (shown("grants and blocks", &grants, |it| grants_table(it))) }
    };
    Page::new("Overview", content)
}

async fn spending(
    books: &Books,
    balance: &str,
    sources: Sources<'_>,
    daily_spend: &Arc<DailySpend>,
) -> Markup {
    let days = sources.days();
    let (by_day, top) = tokio::join!(
        in_time(daily_spend.read(books, balance, date(days[0]))),
        in_time(sources.recent_spend(SpendQuery::new(balance).limit(TOP_SPENDERS), None)),
    );
    let chart = |(sums, is_complete): &(Vec<Spend>, bool)| {
        html! {
            (spend_by_day(&days, sums))
            @if !is_complete {
                p.note {
                    "Left out: some charges up to " (sums.iter().map(day_of).min().unwrap_or("today"))
                    ", which are still being summed. Reload in a moment."
                }
            }
        }
    };
    html! {
        .columns {
            section.card { h2 { "Spend by day" small { (balance) " · " (DAYS) " days" } } (shown("spend by day", &by_day, chart)) }
            section.card { h2 { "Who spends most" small { (balance) } } (shown("who spends most", &top, |it| spenders_table(it, balance))) }
        }
    }
}

fn spenders_table(RecentSpend { sums, cut_at }: &RecentSpend, balance: &str) -> Markup {
    html! {
        @if let Some(most) = sums.first() {
            table {
                thead { tr { th { "Caller" } th {} th.number { "Calls" } th.number { "Spent" } } }
                tbody { @for sum in sums { tr {
                    td.name { (subject_link(Some(&sum.subject))) }
                    td.share { (bar(sum.amount.as_micros(), most.amount.as_micros(), "plain")) }
                    td.number { (count(sum.calls)) }
                    td.number { (money(sum.amount)) }
                } } }
            }
        } @else {
            p.empty { "Callers appear here once they are charged." }
        }
        (cut_note(*cut_at, &format!("catraca spend {balance} --since {DAYS}d")))
    }
}

fn grants_table(grants: &[Grant]) -> Markup {
    html! {
        @if grants.is_empty() {
            p.empty { "None is in force. " code { "catraca grant" } " and " code { "catraca block" } " make them." }
        } @else {
            .scroll { table {
                thead { tr { th { "Caller" } th { "Limit" } th { "Quota" } th { "Until" } th { "Reason" } } }
                tbody { @for grant in grants.iter().take(MAX_GRANTS) { tr {
                    td { (subject_link(grant.label.as_ref())) }
                    td { (grant.rule) }
                    td { (badge(if grant.kind == GrantKind::Block { "bad" } else { "good" }, &quota_of(grant))) }
                    td.time { (moment(grant.until)) }
                    td.wide { (grant.reason) }
                } } }
            } }
        }
        @if grants.len() > MAX_GRANTS {
            p.note { "Left out: " (grants.len() - MAX_GRANTS) " more. For all of them, run " code { "catraca grants" } }
        }
    }
}
