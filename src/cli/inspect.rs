//! `inspect`.

mod table;

use std::io::{self, BufWriter, IsTerminal, Write};

use super::bundle_input::{BundleFlags, Input};
use super::console::{Console, say_to_people};
use super::{Failure, list};
use crate::approval::{Policy, Verdict};
use crate::bundle::{self, Inspection, Summary, Trust};
use crate::command::{CommandError, Reporter};
use crate::config::{StoreFlags, VerifyFlags};

pub(super) const EXAMPLES: &str = "\
Examples:
  talos-image-cache inspect site.tar --bundle-key cosign.pub
  talos-image-cache inspect site.tar --verify-images rules.yaml --trusted-root trusted_root.json
  talos-image-cache inspect site.tar.000 --json | jq -r '.summary[].name'";

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    bundle: BundleFlags,

    /// Show every name with its digest, as a pipe gets them
    #[arg(long)]
    all: bool,

    /// Print a JSON object, with every layer too
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    verify: VerifyFlags,
    #[command(flatten)]
    store: StoreFlags,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let mut settings = args.store.load().map_err(Failure::usage)?;
    args.verify.apply_and_check(&mut settings).map_err(Failure::usage)?;
    let policy = settings.policy().map_err(Failure::usage)?;
    for warning in policy.iter().flat_map(Policy::warnings) {
        say_to_people(format_args!("warning: {warning}"));
    }
    let (input, trust) = args.bundle.open(&mut settings)?;
    let inspection = read(input, &trust, policy.as_ref())?;

    let mut out = BufWriter::new(io::stdout().lock());
    let written = if args.json {
        list::write_json(&mut out, &inspection)
    } else if io::stdout().is_terminal() && !args.all {
        table::write_things(&mut out, &inspection, console::Term::stdout().size().1.into())
    } else {
        table::write_names(&mut out, &inspection)
    };
    let written = written.and_then(|()| out.flush());
    // A reader that leaves early must not turn a failure into a pass.
    check_verdicts(&inspection.summary)?;
    Ok(written?)
}

fn read(Input { file, size, diagnosis }: Input, trust: &Trust, policy: Option<&Policy>) -> Result<Inspection, Failure> {
    const FAILED: &str = "the bundle fails its check";
    let (reporter, mut events) = Reporter::new();
    let show_progress = move || {
        let mut console = Console::new();
        while let Some(event) = events.blocking_recv() {
            console.show(event);
        }
    };
    let inspection = std::thread::scope(|scope| {
        let _ = std::thread::Builder::new().spawn_scoped(scope, show_progress);
        let input = reporter.meter("reading", size).wrap(file);
        drop(reporter);
        bundle::inspect(input, trust, policy)
    });
    inspection.map_err(|cause| {
        let failure = Failure::failed(format_args!("{FAILED}: {}", cause.advising(diagnosis.advice().as_deref())));
        diagnosis.explain(failure, FAILED)
    })
}

fn check_verdicts(things: &[Summary]) -> Result<(), CommandError> {
    let mut rejections = Vec::new();
    for Summary { name, image, signature, .. } in things {
        let name = image.clone().unwrap_or_else(|| name.to_string());
        match signature {
            Some(Verdict::NoRule) => {
                say_to_people(format_args!("warning: no rule matches {name}, so it is not verified"));
            }
            Some(Verdict::Rejected(cause)) => rejections.push(format!("{name}: {cause}")),
            Some(Verdict::Verified { .. } | Verdict::Skipped { .. }) | None => {}
        }
    }
    CommandError::unless_empty("these do not pass --verify-images", rejections)
}
