//! Random programs with scans and `vmap` against their unrolled forms.
//!
//! `GRAPHC_TEST_SEEDS=START..END` tries other programs than the usual ones.

use std::fmt::Write;

use graphc::{Isa, Model, Program};

use super::{agree, arena, run, smallest_arena};

const DECLARATIONS: &str = "graphc 1
input x: f64[12, 3, 8] requires_grad = normal(0, 1)
input ids: i64[12, 3] = randint(0, 5)
param first: f64[3, 8] = normal(0, 1)
param w: f64[8, 8] = normal(0, 0.4)
param wide: f64[16, 8] = normal(0, 0.4)
param b: f64[8] = normal(0, 1)
param s: f64[] = uniform(0.5, 1)
param table: f64[5, 8] = normal(0, 1)
";
const TARGETS: [&str; 7] = ["x", "first", "w", "wide", "b", "s", "table"];
const LONGEST: usize = 12;

/// `A` and `B` stand for values, and every value is `[3, 8]`.
const OPERATIONS: [&str; 28] = [
    "tanh(A)",
    "sin(A) * s",
    "sigmoid(A)",
    "A + B",
    "A * 0.5 - B",
    "tanh(A * B)",
    "tanh(linear(A, w, b) + B)",
    "linear(A, w)",
    "A @ w",
    "A @ transpose(w, 0, 1) + b",
    "narrow(linear(A, wide), 1, 8, 8) * sigmoid(narrow(linear(A, wide), 1, 0, 8))",
    "cat([A, B], 1) @ wide",
    "tanh(A @ (transpose(B, 0, 1) @ A) * 0.1)",
    "softmax(A, 1)",
    "layer_norm(A, [8], b)",
    "A - mean(B, 0, keepdim=true)",
    "roll(A, 1, 1) + flip(B, [0])",
    "pad(narrow(A, 1, 1, 6), [1, 1])",
    "reshape(transpose(A, 0, 1), [3, 8])",
    "select_scatter(A, select(B, 0, 2), 0, 1)",
    "detach(A) * sin(B)",
    "where(gt(A, 0.1), A, B * s)",
    "expand(b, [3, 8]) * s",
    "zeros_like(A)",
    "cumsum(A, 1) * 0.3 + gather(B, 1, argsort(first, 1))",
    "reshape(conv2d(reshape(A, [1, 2, 3, 4]), reshape(narrow(B, 1, 0, 6), [2, 1, 3, 3]), padding=1, groups=2), [3, 8]) * 0.2",
    "pad(narrow(A, 1, 0, 6) + narrow(A, 1, 2, 6) - narrow(B, 1, 1, 6), [2, 0])",
    "pad(narrow(narrow(A, 0, 1, 2), 1, 0, 7) + narrow(narrow(A, 0, 0, 2), 1, 1, 7), [1, 0, 0, 1])",
];

/// One program in both forms.
#[derive(Default)]
struct Text {
    scanned: String,
    unrolled: String,
}

impl Text {
    fn both(&mut self, line: &str) {
        _ = writeln!(self.scanned, "{line}");
        _ = writeln!(self.unrolled, "{line}");
    }
}

#[derive(Clone, Default)]
struct Scope {
    values: Vec<String>,
    /// Stacks of values, with their lengths.
    stacks: Vec<(String, usize)>,
    depth: usize,
}

struct Generator {
    rng: fastrand::Rng,
    names: usize,
    /// Declarations of the lengths that are tensors.
    counts: String,
}

impl Generator {
    fn name(&mut self) -> String {
        self.names += 1;
        format!("v{}", self.names)
    }

    /// Mostly a recent one, so that chains grow.
    fn value(&mut self, scope: &Scope) -> String {
        let count = scope.values.len();
        let oldest = if self.rng.u8(..4) == 0 { 0 } else { count.saturating_sub(4) };
        scope.values[self.rng.usize(oldest..count)].clone()
    }

    fn statement(&mut self, text: &mut Text, scope: &mut Scope) {
        let (name, a, b) = (self.name(), self.value(scope), self.value(scope));
        match self.rng.u8(..20) {
            0..=2 if scope.depth < 2 => return self.scan(text, scope),
            3 => {
                text.both(&format!("at = requires_grad(detach({a}))"));
                text.both(&format!("{name} = grad(sum(sin(at @ w) * {b}), [at])"));
            }
            4 => {
                text.both(&format!("up = upstream_gradient({a})"));
                text.both(&format!(
                    "{name} = with_gradient(sin({a}), up, [{a}], [up * tanh({b})])"
                ));
            }
            _ => {
                let operation = OPERATIONS[self.rng.usize(..OPERATIONS.len())];
                text.both(&format!("{name} = {}", operation.replace('A', &a).replace('B', &b)));
            }
        }
        scope.values.push(name);
    }

    fn rows(&mut self, scope: &Scope, length: usize) -> String {
        let stacked = scope.stacks.iter().rfind(|(_, own)| *own == length);
        match (self.rng.u8(..6), stacked) {
            (0..=2, Some((stack, _))) => stack.clone(),
            (3, _) => format!("expand({}, [{length}, 3, 8])", self.value(scope)),
            (4, _) => format!("narrow(ids, 0, 0, {length})"),
            _ => format!("narrow(x, 0, {}, {length})", LONGEST - length),
        }
    }

    fn scan(&mut self, text: &mut Text, scope: &mut Scope) {
        let lengths: &[usize] =
            if scope.depth == 0 { &[1, 4, 7, 9, 9, 12, 12] } else { &[1, 2, 4] };
        let (length, reverse) = (lengths[self.rng.usize(..lengths.len())], self.rng.u8(..3) == 0);
        let count = (self.rng.u8(..4) == 0).then(|| self.rng.usize(..=length));
        let (carries, inputs) = (self.rng.usize(..=4).saturating_sub(1), self.rng.usize(..=2));
        let firsts: Vec<_> = (0..carries).map(|_| self.value(scope)).collect();
        let xs: Vec<_> = (0..inputs).map(|_| self.rows(scope, length)).collect();
        let seen: Vec<_> = (0..carries + inputs).map(|_| self.name()).collect();

        let (mut body, mut inner) =
            (Text::default(), Scope { depth: scope.depth + 1, ..scope.clone() });
        for (name, source) in seen.iter().zip(firsts.iter().chain(&xs)) {
            if source.contains("ids") {
                body.both(&format!("{name} = embedding({name}, table)"));
            }
            inner.values.push(name.clone());
        }
        (0..self.rng.usize(1..6)).for_each(|_| self.statement(&mut body, &mut inner));
        let outputs = self.rng.usize(usize::from(carries == 0)..=2);
        let given: Vec<_> = (0..carries + outputs).map(|_| self.value(&inner)).collect();
        let results: Vec<_> = given.iter().map(|_| self.name()).collect();

        let mut options = format!("length={length}, reverse={reverse}");
        if let Some(count) = count {
            let name = self.name();
            _ = writeln!(self.counts, "input {name}: i64[] = constant({count})");
            options = format!("length={name}, max_{options}");
        }
        if carries == 0 && count.is_none() && self.rng.u8(..4) > 0 {
            options += ", vectorize=true";
        }
        let binding = if seen.is_empty() { String::new() } else { seen.join(", ") + " = " };
        let (nexts, ys) = given.split_at(carries);
        let [firsts_list, xs_list] = [&firsts, &xs].map(|names| names.join(", "));
        _ = writeln!(text.scanned, "{binding}scan([{firsts_list}], [{xs_list}], {options})");
        text.scanned += &body.scanned;
        let (all, nexts_list, ys_list) = (results.join(", "), nexts.join(", "), ys.join(", "));
        _ = writeln!(text.scanned, "{all} = end_scan([{nexts_list}], [{ys_list}])");

        let mut line = |line: String| _ = writeln!(text.unrolled, "{line}");
        results
            .iter()
            .zip(&firsts)
            .for_each(|(last, first)| line(format!("{last} = clone({first})")));
        let visited = count.unwrap_or(length);
        for round in 0..visited {
            let at = if reverse { visited - 1 - round } else { round };
            (0..carries).for_each(|k| line(format!("{} = {}", seen[k], results[k])));
            (0..inputs)
                .for_each(|k| line(format!("{} = select({}, 0, {at})", seen[carries + k], xs[k])));
            line(body.unrolled.clone());
            for (k, (result, value)) in results.iter().zip(&given).enumerate() {
                let suffix = if k < carries { String::new() } else { format!("_{at}") };
                line(format!("{result}{suffix} = clone({value})"));
            }
        }
        for stack in &results[carries..] {
            let row = |at| {
                if at < visited { format!("{stack}_{at}") } else { "zeros_like(first)".into() }
            };
            line(format!(
                "{stack} = stack([{}])",
                (0..length).map(row).collect::<Vec<_>>().join(", ")
            ));
        }

        scope.values.extend_from_slice(&results[..carries]);
        for stack in &results[carries..] {
            scope.stacks.push((stack.clone(), length));
            let (name, at) = (self.name(), self.rng.usize(..length));
            let forms = [format!("mean({stack}, 0)"), format!("select({stack}, 0, {at})")];
            text.both(&format!("{name} = {}", forms[self.rng.usize(..2)]));
            scope.values.push(name);
        }
    }

    /// A loss through scans, and its derivatives of up to the third order.
    fn program(mut self) -> [String; 2] {
        let (mut text, mut scope) = (Text::default(), Scope::default());
        scope.values = vec!["select(x, 0, 0)".into(), "first".into()];
        for _ in 0..self.rng.usize(1..=2) {
            self.scan(&mut text, &mut scope);
            self.statement(&mut text, &mut scope);
        }
        let terms = scope.values.iter().skip(1).map(|value| format!("sum(sin({value}))"));
        text.both(&format!("loss = {}", terms.collect::<Vec<_>>().join(" + ")));
        text.both("output loss = loss");
        let highest = if text.scanned.lines().count() < 20 { 3 } else { 2 };
        for order in 0..[1, 1, 2, 2, 2, highest][self.rng.usize(..6)] {
            let gradients = TARGETS.map(|target| format!("d{order}_{target}"));
            text.both(&format!("{} = grad(loss, [{}])", gradients.join(", "), TARGETS.join(", ")));
            gradients.iter().for_each(|name| text.both(&format!("output {name} = {name}")));
            let terms = gradients.map(|name| format!("sum(tanh({name} * 0.1))"));
            text.both(&format!("loss = {}", terms.join(" + ")));
        }
        [text.scanned, text.unrolled].map(|text| format!("{DECLARATIONS}{}{text}", self.counts))
    }
}

/// Whether the results move as much when the data moves by rounding, as a chaotic loop's do.
fn is_ill_conditioned(text: &str) -> bool {
    let results =
        |text: &str| run(Model::builder().interpret(true), &Program::parse("", text).unwrap());
    let moved = text.replace("normal(0, 1)", "normal(0, 1.00000000000001)");
    agree("", &results(&moved).unwrap(), &results(text).unwrap()).is_err()
}

fn compare(seed: u64, [scanned, unrolled]: &[String; 2]) -> Result<(), String> {
    let parse = |text| Program::parse("random.gir", text).map_err(|error| error.to_string());
    let (scanned, unrolled) = (parse(scanned)?, parse(unrolled)?);
    if parse(&scanned.to_string())?.to_string() != scanned.to_string() {
        return Err("it does not read back as it was printed".into());
    }
    let interpreter = || Model::builder().interpret(true);
    let wanted = run(interpreter(), &unrolled)?;
    agree("interpreted", &run(interpreter(), &scanned)?, &wanted)?;

    let mut rng = fastrand::Rng::with_seed(!seed);
    let isas: Vec<_> = Isa::available().collect();
    let (isa, threads) = (isas[rng.usize(..isas.len())], rng.usize(1..=2));
    let compiler = || Model::builder().isa(isa).threads(threads);
    let (most, least) = (|| arena(compiler(), &scanned), || smallest_arena(compiler(), &scanned));
    let budget = match rng.u8(..3) {
        0 => usize::MAX,
        1 => least(),
        _ => rng.usize(least()..=most()),
    };
    let found = run(compiler().poison(true).budget(budget), &scanned)?;
    agree(&format!("{isa:?}, {threads} threads, {budget} bytes"), &found, &wanted)
}

#[test]
fn programs_with_scans_agree_with_their_unrolled_forms() {
    // The longer programs take seconds each, so they are left to those who ask for seeds.
    let asked = std::env::var("GRAPHC_TEST_SEEDS").map(|range| (range, usize::MAX));
    let (range, most_lines) = asked.unwrap_or(("0..60".into(), 44));
    let (start, end) = range.split_once("..").expect("START..END");
    // It differentiates a custom gradient in a nested scan twice, which once went wrong.
    const NESTED_FORMULA: u64 = 1053;
    for seed in (start.parse().unwrap()..end.parse().unwrap()).chain([NESTED_FORMULA]) {
        let generator =
            Generator { rng: fastrand::Rng::with_seed(seed), names: 0, counts: String::new() };
        let texts = generator.program();
        if texts[0].lines().count() > most_lines && seed != NESTED_FORMULA {
            continue;
        }
        let outcome = std::panic::catch_unwind(|| compare(seed, &texts));
        match outcome.unwrap_or(Err("a panic".into())) {
            Ok(()) => {}
            Err(why) if why.contains("should be") && is_ill_conditioned(&texts[1]) => {
                println!("seed {seed} cannot be judged")
            }
            Err(why) => panic!("seed {seed}: {why}\n{}", texts[0]),
        }
    }
}
