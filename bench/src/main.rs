//! Measures Guard beside its baselines and peers. `docs/benchmarks.md` gives the general method,
//! and each section's module its own.
//!
//! A section is a function that fills a [`Report`], and panics if it cannot.

mod behaviour;
mod clients;
mod follow;
mod host;
mod output;
mod pressure;
mod purges;
mod raw;
mod stats;
mod system;
mod worker;

use std::error::Error;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use clients::Fleet;
use output::{Output, Report};

type Section = (&'static str, fn(&mut Bench, &mut Report));

const SECTIONS: &[Section] = &[
    ("hit", raw::reads::hit),
    ("shapes", raw::reads::shapes),
    ("batch", raw::reads::batch),
    ("bare", raw::bare::bare),
    ("reject", raw::reads::reject),
    ("set", raw::writes::set),
    ("fill", raw::writes::fill),
    ("other", raw::overhead::other),
    ("memory", raw::footprint::entry),
    ("lease", behaviour::lease::lease),
    ("jitter", behaviour::jitter::jitter),
    ("gate", behaviour::gate::gate),
    ("budget", behaviour::budget::budget),
    ("markers", behaviour::markers::markers),
    ("flights", behaviour::flights::flights),
    ("survival", pressure::survival::survival),
    ("fairness", pressure::fairness::fairness),
    ("pauses", pressure::pauses::pauses),
    ("prefix", purges::prefix::prefix),
    ("tags", purges::tags::tags),
    ("purge-hits", purges::hits::hits_and_purges),
    ("tag-memory", purges::footprint::footprint),
    ("sync", clients::sync::sync),
    ("clients", clients::rates::clients),
    ("pages", clients::pages::pages),
    ("flood", clients::rates::flood),
    ("mix", clients::mix::mix),
    ("herd", clients::herd::herd),
    ("killed", clients::killed::killed),
    ("queue", clients::inbox::queue),
    ("copies", clients::inbox::copies),
    ("failover", clients::failover::failover),
    // Last, since it restarts the databases.
    ("follow", follow::follow),
];

/// Measures Guard, saves each section's results, redraws docs/benchmarks.md, and lists the targets.
#[derive(Parser)]
struct Options {
    /// The sections to run; all of them by default
    #[arg(value_parser = PossibleValuesParser::new(SECTIONS.iter().map(|section| section.0)))]
    sections: Vec<String>,
    /// Write to target/bench, and leave the committed results and docs alone
    #[arg(long)]
    scratch: bool,
    /// Only check that the sections work, at a size whose figures mean nothing; implies --scratch
    #[arg(long)]
    smoke: bool,
    /// Run only these contenders in the sections that use clients; implies --scratch
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(Fleet::ids()))]
    only: Vec<String>,
    /// Run nothing, redraw from the saved results, and list their targets
    #[arg(long, conflicts_with = "sections")]
    render: bool,
    #[arg(long, hide = true, num_args = 2, value_names = ["CONTENDER", "PORT"])]
    worker: Vec<String>,
}

#[derive(Clone, Copy)]
enum Size {
    Smoke,
    Full,
}

impl Size {
    fn pick<T>(self, smoke: T, full: T) -> T {
        match self {
            Self::Smoke => smoke,
            Self::Full => full,
        }
    }

    /// The runs that a noisy figure is the median of.
    fn runs(self) -> Range<usize> {
        0..self.pick(1, 5)
    }
}

/// What the sections of a run share.
struct Bench {
    size: Size,
    fleet: Fleet,
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::parse();
    if let [contender, port] = &options.worker[..] {
        return Ok(worker::run(contender, port.parse()?)?);
    }
    let scratch = options.scratch || options.smoke || !options.only.is_empty();
    if cfg!(debug_assertions) && !(scratch || options.render) {
        return Err(
            "a debug build is too slow for published figures: use --release or --scratch".into(),
        );
    }
    system::allow_many_files()?;
    let output = Output::new(scratch)?;
    let saved = || output.load(SECTIONS.iter().map(|section| section.0));
    if options.render {
        let reports = saved()?;
        print!("{}", output::targets(&reports));
        return Ok(output.render(&reports)?);
    }

    let size = if options.smoke {
        Size::Smoke
    } else {
        Size::Full
    };
    let (mut bench, machine) = (
        Bench {
            size,
            fleet: Fleet::new(options.only.clone()),
        },
        system::describe_machine(),
    );
    let picked = |name: &str| {
        options.sections.is_empty() || options.sections.iter().any(|picked| picked == name)
    };
    let (mut done, mut failed, began) = (Vec::new(), Vec::new(), Instant::now());
    for &(name, run) in SECTIONS.iter().filter(|section| picked(section.0)) {
        println!("## {name}\n");
        let mut report = Report {
            section: name.into(),
            machine: machine.clone(),
            ..Report::default()
        };
        let start = Instant::now();
        let outcome = catch_unwind(AssertUnwindSafe(|| run(&mut bench, &mut report)));
        println!(
            "{}\n({:.0?})\n",
            output::to_markdown(&report),
            start.elapsed()
        );
        if outcome.is_ok() {
            output.save(&report)?;
            output.render(&saved()?)?;
            done.push(report);
        } else {
            failed.push(name);
            // Its workers may be in the middle of a scenario.
            bench.fleet.disband();
        }
    }
    println!("## Targets\n\n{}", output::targets(&done));
    let (time, page) = (began.elapsed(), output.page());
    println!(
        "That took {time:.0?}. The results are in {}",
        page.display()
    );
    if failed.is_empty() {
        return Ok(());
    }
    Err(format!(
        "these sections failed, and keep their earlier results: {}",
        failed.join(" ")
    )
    .into())
}
