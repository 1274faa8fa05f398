//! The `catraca` command: operates a policy's limits and keys on their store, without a deploy.

mod arguments;
mod caller;
mod connect;
mod held;
mod limits;
mod output;
mod passwords;

use std::io::ErrorKind;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::arguments::{Arguments, StoreVerb, Verb};
use crate::output::{Output, escaped};
use crate::passwords::without_passwords;

const WRONG_USAGE: u8 = 2;

#[tokio::main]
async fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => {
            // It repeats what was typed.
            complain(&error.to_string());
            return WRONG_USAGE.into();
        }
    };

    match run(arguments).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            complain(&format!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}

async fn run(Arguments { place, json, verb }: Arguments) -> Result<()> {
    let output = Output { json };
    let verb = match verb {
        Verb::Check { file } => {
            for warning in connect::policy(&file)?.warnings() {
                complain(&format!("warning: {}: {warning}", file.display()));
            }
            return output.done(&format!("{} is a valid policy.", file.display()));
        }
        Verb::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "catraca", &mut script);
            return Ok(std::io::Write::write_all(&mut std::io::stdout(), &script)?);
        }
        Verb::OnStore(verb) => verb,
    };

    let gate = connect::gate(&place, verb.caller()).await?;
    match verb {
        StoreVerb::Explain { caller } => limits::explain(&gate, &caller, output).await,
        StoreVerb::Reset(subject) => limits::reset(&gate, &subject, output).await,
        StoreVerb::Grant {
            subject,
            quota,
            term,
        } => limits::grant(&gate, &subject, &quota, &term, output).await,
        StoreVerb::Block { subject, term } => limits::block(&gate, &subject, &term, output).await,
        StoreVerb::Revoke(subject) => limits::revoke(&gate, &subject, output).await,
        StoreVerb::Grants => limits::grants(&gate, output).await,
        StoreVerb::Held => held::list(&gate, output).await,
        StoreVerb::Forget { id } => held::forget(&gate, &id, output).await,
        StoreVerb::Resolve { id, status, body } => {
            held::resolve(&gate, &id, status, body, output).await
        }
    }
}

fn complain(text: &str) {
    for line in without_passwords(text).lines() {
        eprintln!("{}", escaped(line));
    }
}

/// As when the output goes to `head`.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<std::io::Error>();
    error.is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
