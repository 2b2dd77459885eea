//! Lowers statements one after another, keeping what every name holds.

use std::sync::Arc;

use graphc_ir::compose::{Tape, Term};
use graphc_ir::diagnostic::{Code, Diagnostic};
use graphc_ir::graph::{Origin, OriginId, Phase};
use graphc_ir::limits::MAX_NODES;
use graphc_ir::program::{
    Action, Arg, DeclId, DeclKind, Operand, Optimizer, Statement, StatementId,
};
use graphc_ir::recognise::{Call, Recognised};
use graphc_ir::{Program, Span};

use super::accumulator::{Accumulator, total_norm};
use super::average::average;
use super::finite::{self, Finite};
use super::pass::{Passes, too_many_nodes};
use super::scan::OpenScan;
use super::variables::{SlotInfo, Variables};
use super::{Names, Options, optimizer};

pub struct Lowering<'a, 't> {
    tape: &'t Tape,
    program: &'a Program,
    options: &'a Options,
    variables: Variables<'t>,
    locals: Vec<Term<'t>>,
    /// One for each declaration; only those of parameters are ever filled.
    accumulators: Vec<Accumulator<'t>>,
    passes: Passes<'t>,
    finite: Option<Finite>,
    recognised: Option<&'a Recognised<'a>>,
    /// From the outermost in.
    scans: Vec<OpenScan<'t>>,
}

impl<'a, 't> Lowering<'a, 't> {
    pub fn new(
        tape: &'t Tape,
        program: &'a Program,
        options: &'a Options,
        carried: &Names,
        recognised: Option<&'a Recognised<'a>>,
    ) -> Self {
        let mut variables = Variables::new(tape);
        for (id, declaration) in program.declaration_ids().zip(&program.declarations) {
            let name = Some(declaration.name.clone());
            begin(tape, &declaration.span, declaration.kind.keyword(), name, Phase::Forward);
            variables.declare(program, id);
        }
        for declared in &program.optimizers {
            begin(tape, &declared.span, declared.algorithm.name(), None, Phase::Update);
            for group in 0..declared.groups.len() {
                optimizer::rate(declared, group, &mut variables);
            }
        }
        let mut accumulators = Vec::new();
        for (index, declaration) in program.declarations.iter().enumerate() {
            tape.set_origin(OriginId::new(index));
            let carried = carried.contains(&declaration.name);
            accumulators.push(match carried && declaration.kind == DeclKind::Param {
                true => Accumulator::carried(declaration, &mut variables),
                false => Accumulator::default(),
            });
        }
        Self {
            tape,
            program,
            options,
            variables,
            locals: Vec::with_capacity(program.locals.len()),
            accumulators,
            passes: Passes::new(
                tape,
                options.finite.then_some(if options.allow_infinity {
                    finite::check_nan
                } else {
                    finite::check
                }),
            ),
            finite: options.finite.then(|| Finite::new(program, options.allow_infinity)),
            recognised,
            scans: Vec::new(),
        }
    }

    pub fn statement(&mut self, id: StatementId) -> Result<(), Box<Diagnostic>> {
        let statement = &self.program[id];
        let phase = match statement.action {
            Action::Backward { .. } | Action::Grad { .. } => {
                Phase::Backward(self.tape.graph().passes.len())
            }
            Action::Step(_) | Action::ClipGradNorm { .. } | Action::ClipGradValue { .. } => {
                Phase::Update
            }
            _ => Phase::Forward,
        };
        let name = statement.results.first().and_then(|&result| self.program[result].name.clone());
        let layer =
            statement.results.first().and_then(|&result| self.recognised?.replacement(result));
        let operation = layer.as_ref().map_or(statement.action.name(), |(layer, _)| layer.name);
        match &statement.action {
            Action::EndScan(end) => {
                begin(self.tape, &self.program[end.start].span, "scan", name, phase)
            }
            _ => begin(self.tape, &statement.span, operation, name, phase),
        }
        let limit =
            |message| Box::new(Diagnostic::new(Code::Limit, statement.span.clone(), message));
        let results = match layer {
            Some(layer) => vec![self.compose_recognised(layer)],
            None => self.perform(statement).map_err(limit)?,
        };
        if let Some(finite) = &mut self.finite {
            finite.statement(statement, &results);
        }
        self.locals.extend(results);
        if self.tape.graph().len() > MAX_NODES {
            return Err(limit(too_many_nodes()));
        }
        match self.tape.oversize() {
            Some(shape) => {
                Err(limit(format!("this needs a tensor of shape {shape:?}, which is too large")))
            }
            None => Ok(()),
        }
    }

    pub fn finish(mut self) -> Result<(Vec<SlotInfo>, Names), Box<Diagnostic>> {
        for name in &self.options.watch {
            self.watch(name)?;
        }
        let mut left = Names::new();
        for (index, accumulator) in self.accumulators.into_iter().enumerate() {
            self.tape.set_origin(OriginId::new(index));
            left.extend(accumulator.filled.then(|| self.program.declarations[index].name.clone()));
            accumulator.finish(&mut self.variables);
        }
        Ok((self.variables.finish(), left))
    }

    fn watch(&self, name: &Arc<str>) -> Result<(), Box<Diagnostic>> {
        let (locals, outputs) = (&self.program.locals, &mut self.tape.graph_mut().outputs);
        if outputs.iter().any(|(output, _)| output == name) {
            return Ok(());
        }
        let Some(local) = locals.iter().rposition(|local| local.name.as_ref() == Some(name)) else {
            let message = format!("the step has no value called `{name}`");
            let known = locals.iter().filter_map(|local| local.name.as_deref());
            let unknown = Diagnostic::new(Code::UnknownName, Span::default(), message);
            return Err(unknown.did_you_mean(name, known).into());
        };
        if self.program.locals_in_scans()[local] {
            let message = format!("`{name}` has another value in each round of a scan");
            let span = self.program[locals[local].statement].span.clone();
            let help = "make it an output of the scan, and watch that";
            return Err(Diagnostic::new(Code::Unsupported, span, message).help(help).into());
        }
        outputs.push((name.clone(), self.locals[local].value));
        Ok(())
    }

    fn read(&self, operand: Operand) -> Term<'t> {
        match operand {
            Operand::Local(local) => self.locals.get(local.index()).copied().unwrap_or_else(|| {
                let inner = self.recognised.and_then(|found| found.replacement(local));
                self.compose_recognised(
                    inner.expect("only a recognised layer reads a further local"),
                )
            }),
            Operand::Declared(declared) => self.variables.read(declared),
        }
    }

    fn compose_recognised(&self, (operation, arguments): Call) -> Term<'t> {
        let composed = operation.compose(self.tape, &arguments, &|operand| self.read(operand));
        composed.expect("a layer is recognised only if its call is valid").results[0]
    }

    /// Gives the statement's results, or the limit that it met.
    fn perform(&mut self, statement: &Statement) -> Result<Vec<Term<'t>>, String> {
        match statement.action {
            Action::Call { operation, ref arguments } => {
                let composed =
                    operation.compose(self.tape, arguments, &|operand| self.read(operand));
                let composed = composed.map_err(|mistake| mistake.message)?;
                for (state, value) in composed.assigned {
                    self.variables.write(state, value);
                }
                return Ok(composed.results.into_vec());
            }
            Action::Opaque(ref call) => {
                return Err(format!("`{}` was only recorded, so it cannot be compiled", call.name));
            }
            Action::Read(declared) => {
                // Each read of a parameter is a snapshot of its own, which `grad` can tell from the others.
                let (value, is_param) =
                    (self.variables.read(declared), self.program[declared].kind == DeclKind::Param);
                return Ok(vec![if is_param { value.copy() } else { value }]);
            }
            Action::Output { ref name, value } => {
                let value = self.read(value).value;
                self.tape.graph_mut().outputs.push((name.clone(), value));
            }
            Action::Backward { loss, gradient, ref inputs, .. } => {
                let mut params =
                    inputs.clone().unwrap_or_else(|| self.program.declaration_ids().collect());
                params.retain(|&id| {
                    self.program[id].kind == DeclKind::Param && self.program[id].requires_grad
                });
                let targets: Vec<_> = params.iter().copied().map(Operand::Declared).collect();
                let found = self.differentiate(loss, gradient, &targets, &statement.span)?;
                for (param, gradient) in params.into_iter().zip(found) {
                    if let Some(gradient) = gradient {
                        self.accumulator(param).add(gradient);
                    }
                }
            }
            Action::Grad { output, ref targets, grad_outputs, .. } => {
                let found = self.differentiate(output, grad_outputs, targets, &statement.span)?;
                let result = |(&target, gradient): (_, Option<Term<'t>>)| {
                    gradient.map_or_else(|| self.read(target).filled(0.0), Term::copy)
                };
                return Ok(targets.iter().zip(found).map(result).collect());
            }
            Action::GradOf(param) => {
                let sum = self.gradients(&[param]).pop();
                return Ok(vec![
                    sum.unwrap_or_else(|| self.variables.read(param).filled(0.0)).detach(),
                ]);
            }
            Action::SetGrad { param, value } => {
                let value = self.read(value);
                self.accumulator(param).empty();
                self.accumulator(param).add(value);
            }
            Action::ZeroGrad(ref zeroed) => {
                self.program
                    .zeroed(zeroed)
                    .into_iter()
                    .for_each(|param| self.accumulator(param).empty());
            }
            Action::ClipGradNorm { ref params, ref max_norm, norm_type } => {
                let zero = self.tape.fill(self.program[statement.results[0]].ty.dtype, &[], 0.0);
                let norm = total_norm(&self.gradients(params), norm_type, zero);
                self.clip(params, norm, max_norm);
                return Ok(vec![norm.detach()]);
            }
            Action::ClipGradValue { ref params, clip_value } => {
                self.gradients(params);
                for &param in params {
                    self.accumulator(param).map(|sum| sum.max(-clip_value).min(clip_value));
                }
            }
            Action::Scan(ref scan) => {
                let (open, results) = OpenScan::start(self.tape, scan, |x| self.read(x));
                self.scans.push(open);
                return Ok(results);
            }
            Action::EndScan(ref end) => {
                let open = self.scans.pop().expect("the builder pairs each end with a scan");
                return Ok(open.end(end, |x| self.read(x)));
            }
            Action::Step(id) => self.step(&self.program[id]),
            Action::Assign { target, value } => {
                let (value, is_param) =
                    (self.read(value), self.program[target].kind == DeclKind::Param);
                self.variables.write(target, if is_param { value.detach() } else { value.copy() });
            }
        }
        Ok(Vec::new())
    }

    fn accumulator(&mut self, param: DeclId) -> &mut Accumulator<'t> {
        &mut self.accumulators[param.index()]
    }

    /// The gradient of each target that `root` depends on. Every value that a parameter has held
    /// in this step counts as that parameter.
    fn differentiate(
        &mut self,
        root: Operand,
        seed: Option<Operand>,
        targets: &[Operand],
        span: &Span,
    ) -> Result<Vec<Option<Term<'t>>>, String> {
        let root = self.read(root);
        let seed = seed.map_or_else(|| root.filled(1.0), |seed| self.read(seed));
        let leaves = |&target: &Operand| match target {
            Operand::Declared(id) if self.program[id].kind == DeclKind::Param => {
                self.variables.versions(id).iter().map(|version| version.value).collect()
            }
            _ => vec![self.read(target).value],
        };
        let leaves: Vec<Vec<_>> = targets.iter().map(leaves).collect();
        let found = self.passes.run(root, seed, &leaves.concat(), span)?;
        let total = |leaves: &Vec<_>| {
            leaves
                .iter()
                .rev()
                .filter_map(|leaf| found.get(leaf).copied())
                .reduce(|sum, part| sum + part)
        };
        Ok(leaves.iter().map(total).collect())
    }

    /// Reads the accumulators that may hold a gradient. In a data-parallel job, it averages them first.
    fn gradients(&mut self, params: &[DeclId]) -> Vec<Term<'t>> {
        if self.options.data_parallel {
            let local = |&param: &DeclId| {
                let accumulator = self.accumulator(param);
                Some((param, accumulator.read().filter(|_| !accumulator.averaged)?.sum))
            };
            let (params, sums): (Vec<_>, Vec<_>) = params.iter().filter_map(local).unzip();
            for (param, mean) in params.into_iter().zip(average(&sums)) {
                self.accumulator(param).map(|_| mean);
                self.accumulator(param).averaged = true;
            }
        }
        params.iter().filter_map(|&param| Some(self.accumulator(param).read()?.sum)).collect()
    }

    fn clip(&mut self, params: &[DeclId], norm: Term<'t>, max_norm: &Arg) {
        let max_norm = match *max_norm {
            Arg::Tensor(operand) => self.read(operand).cast(norm.dtype()),
            _ => norm.filled(max_norm.as_number().expect("the builder checked `max_norm`")),
        };
        let scale = (max_norm / (norm + 1e-6)).min(1.0);
        for &param in params {
            self.accumulator(param).map(|sum| sum * scale.cast(sum.dtype()));
        }
    }

    fn step(&mut self, declared: &Optimizer) {
        self.gradients(&declared.params().collect::<Vec<_>>());
        for (index, group) in declared.groups.iter().enumerate() {
            let gradients: Vec<_> =
                group.params.iter().map(|&id| self.accumulator(id).read()).collect();
            let updated =
                optimizer::step(self.program, declared, index, &gradients, &mut self.variables);
            if self.options.finite {
                updated.into_iter().for_each(finite::check);
            }
        }
    }
}

/// Starts the nodes of a new origin.
fn begin(tape: &Tape, span: &Span, operation: &'static str, name: Option<Arc<str>>, phase: Phase) {
    let origin = OriginId::new(tape.graph().origins.len());
    tape.graph_mut().origins.push(Origin { span: span.clone(), operation, name, phase });
    tape.set_origin(origin);
}
