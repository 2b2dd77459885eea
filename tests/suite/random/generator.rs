//! Writes a program line by line. A line that the reader refuses is drawn again.

use graphc_ir::{DType, TensorType, random, text};

use super::operations;

#[derive(Clone)]
pub struct Value {
    pub name: String,
    pub ty: TensorType,
}

pub struct Generator {
    state: u64,
    /// Only what has a true derivative, in `f64`.
    pub is_smooth: bool,
    pub float: DType,
    /// A few lengths, so that shapes often agree.
    sizes: [usize; 3],
    most_elements: usize,
    declarations: Vec<String>,
    statements: Vec<String>,
    values: Vec<Value>,
    params: Vec<Value>,
    states: Vec<Value>,
}

impl Generator {
    pub fn new(seed: u64, is_smooth: bool) -> Self {
        let mut this = Self {
            state: seed << 24,
            is_smooth,
            float: DType::F64,
            sizes: [1; 3],
            most_elements: 600,
            declarations: Vec::new(),
            statements: Vec::new(),
            values: Vec::new(),
            params: Vec::new(),
            states: Vec::new(),
        };
        // Only large tensors are shared among threads and run in blocks.
        let is_large = !is_smooth && this.one_in(5);
        let sizes: &[usize] = if is_large {
            &[3, 8, 16, 24, 33, 48, 64, 100]
        } else {
            &[1, 2, 3, 4, 5, 7, 8, 16, 17, 35]
        };
        this.sizes = [(); 3].map(|()| this.pick(sizes));
        this.most_elements = if is_large { 24_000 } else { 600 };
        if !is_smooth && !this.one_in(3) {
            this.float = DType::F32;
        }
        this
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.state += 1;
        random::words(self.state, 7, 0)[0] as usize % bound.max(1)
    }

    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn size(&mut self) -> usize {
        let sizes = self.sizes;
        if self.one_in(150) { 0 } else { self.pick(&sizes) }
    }

    /// A new float tensor of this shape.
    pub fn fresh(&mut self, shape: &[usize]) -> String {
        let kind =
            if self.is_smooth { "param" } else { self.pick(&["param", "param", "input", "state"]) };
        let value = self.declare(kind, TensorType::new(self.float, shape), "normal(0, 0.7)");
        match kind {
            "param" => self.params.push(value.clone()),
            "state" => self.states.push(value.clone()),
            _ => {}
        }
        self.values.push(value.clone());
        value.name
    }

    pub fn indices(&mut self, shape: &[usize], bound: usize) -> String {
        let high = bound.max(1) + usize::from(!self.is_smooth && self.one_in(60));
        self.declare("input", TensorType::new(DType::I64, shape), &format!("randint(0, {high})"))
            .name
    }

    pub fn declare(&mut self, kind: &str, ty: TensorType, init: &str) -> Value {
        let name = format!("{}{}", &kind[..1], self.declarations.len());
        self.declarations.push(format!("{kind} {name}: {ty} = {init}"));
        Value { name, ty }
    }

    /// A float tensor with just this shape, old if there is one.
    pub fn shaped(&mut self, shape: &[usize]) -> String {
        let ty = TensorType::new(self.float, shape);
        let known: Vec<_> = self.values.iter().filter(|value| value.ty == ty).cloned().collect();
        if known.is_empty() || self.one_in(4) { self.fresh(shape) } else { self.pick(&known).name }
    }

    /// A float tensor that broadcasts to this shape.
    pub fn beside(&mut self, shape: &[usize]) -> String {
        if !self.one_in(3) {
            return self.shaped(shape);
        }
        let skipped = self.below(shape.len() + 1);
        let shape: Vec<_> =
            shape[skipped..].iter().map(|&size| if self.one_in(3) { 1 } else { size }).collect();
        self.shaped(&shape)
    }

    /// Mostly a recent value, so that chains grow long.
    fn operand(&mut self) -> Value {
        if self.values.is_empty() || self.one_in(12) {
            let (rank, mut room) = (self.pick(&[0, 1, 2, 2, 2, 3, 3, 4, 4, 4]), self.most_elements);
            let mut size = || {
                let size = self.size().min(room.max(1));
                room /= size.max(1);
                size
            };
            let shape: Vec<_> = (0..rank).map(|_| size()).collect();
            self.fresh(&shape);
        }
        let reach = if self.one_in(3) { self.values.len() } else { 2.min(self.values.len()) };
        let back = self.below(reach);
        self.values[self.values.len() - 1 - back].clone()
    }

    fn text(&self, optimizers: &[String]) -> String {
        [&["graphc 1".into()], &self.declarations[..], optimizers, &self.statements]
            .concat()
            .join("\n")
    }

    /// Adds an operation, unless it is wrong or too large.
    fn try_operation(&mut self) -> bool {
        let x = self.operand();
        let marks =
            [self.declarations.len(), self.values.len(), self.params.len(), self.states.len()];
        let (name, call) = (format!("v{}", self.statements.len()), operations::draw(self, &x));
        // Only the types matter, so the values that it names stand in as inputs.
        let named = |value: &&Value| value.name.starts_with('v') && call.contains(&value.name);
        let stand_ins = self
            .values
            .iter()
            .filter(named)
            .map(|value| format!("input {}: {}\n", value.name, value.ty));
        let declared = self
            .declarations
            .iter()
            .filter(|line| call.contains(line.split([' ', ':']).nth(1).unwrap()));
        let trial = format!(
            "graphc 1\n{}{}{name} = {call}",
            declared.map(|line| format!("{line}\n")).collect::<String>(),
            stand_ins.collect::<String>()
        );
        let program = text::parse("", trial.as_bytes()).ok().filter(|program| {
            let mut types = program
                .locals
                .iter()
                .map(|local| &local.ty)
                .chain(program.declarations.iter().map(|declared| &declared.ty));
            // The interpreter holds all of attention's scores.
            let length = x.ty.shape.iter().rev().nth(1).filter(|_| call.contains("attention"));
            length.is_none_or(|&length| length <= 1000)
                && types.all(|ty| ty.elements() <= 4 * self.most_elements && ty.rank() <= 5)
        });
        let Some(ty) = program.and_then(|program| Some(program.locals.last()?.ty.clone())) else {
            self.declarations.truncate(marks[0]);
            self.values.truncate(marks[1]);
            self.params.truncate(marks[2]);
            self.states.truncate(marks[3]);
            return false;
        };
        let call =
            if ty.dtype == self.float { call } else { format!("to({call}, {})", self.float) };
        self.statements.push(format!("{name} = {call}"));
        self.values.push(Value { name, ty: TensorType { dtype: self.float, ..ty } });
        true
    }

    fn operations(&mut self, most: usize) {
        for _ in 0..=self.below(most) {
            (0..20).any(|_| self.try_operation());
        }
    }

    fn loss(&mut self) -> String {
        let Value { name, ty } = self.operand();
        let weights = self.declare("input", ty, "normal(0, 1)").name;
        match self.below(3) {
            0 => format!("sum(square({name})) * 0.1"),
            _ => format!("sum({name} * {weights})"),
        }
    }

    /// Replaces some states by the latest value of their type, in each of the ways to write memory.
    fn assign_states(&mut self) {
        for Value { name, ty } in self.states.clone() {
            let latest =
                self.values.iter().rfind(|value| value.ty == ty).expect("a state is a value");
            let latest = format!("detach({})", latest.name);
            let forms = [
                "V",
                "V",
                "sum(stack([V, tanh(V), V], -1), -1)",
                "cumsum(V, -1) * 0.3",
                "flip(V, [-1])",
                "slice_scatter(V, slice(tanh(V), -1, 0, none, 2), -1, 0, none, 2)",
            ];
            let form = self.pick(&forms[..if ty.rank() > 0 { forms.len() } else { 1 }]);
            if self.one_in(2) {
                self.statements.push(format!("assign({name}, {})", form.replace('V', &latest)));
            }
        }
    }

    /// Forward and backward passes, gradients of gradients, optimizers and state, in any order.
    pub fn training_step(mut self) -> String {
        let (mut optimizers, mut outputs) = (Vec::new(), 0);
        let mut output = |this: &mut Self, value: String| {
            outputs += 1;
            this.statements.push(format!("output out{outputs} = {value}"));
        };
        for _ in 0..=self.below(3) {
            self.operations(7);
            let last = self.values[self.values.len() - 1].name.clone();
            output(&mut self, last);
            self.assign_states();
            if self.params.is_empty() {
                continue;
            }
            let (params, loss) = (self.params.clone(), self.loss());
            let param = self.pick(&params);
            let chosen: Vec<_> = params
                .iter()
                .filter(|other| other.name == param.name || !self.one_in(5))
                .map(|p| p.name.as_str())
                .collect();
            let (list, optimizer) =
                (format!("[{}]", chosen.join(", ")), format!("opt{}", optimizers.len()));
            if self.one_in(3) {
                let name = format!("v{}", self.statements.len());
                self.statements.push(format!("{name} = grad({loss}, [{}])", param.name));
                output(&mut self, name.clone());
                self.values.push(Value { name, ty: param.ty });
                continue;
            }
            let method = self.pick(&[
                "sgd(P, lr=0.01)",
                "sgd(P, lr=0.01, momentum=0.5, nesterov=true, weight_decay=0.1)",
                "adam(P, lr=0.01, eps=0.01)",
                "adamw(P, lr=0.01, eps=0.01, amsgrad=true)",
                "rmsprop(P, eps=0.01, centered=true, momentum=0.5)",
            ]);
            optimizers.push(format!("optim {optimizer} = {}", method.replace('P', &list)));
            let inputs = if self.one_in(3) { format!(", inputs={list}") } else { String::new() };
            // The parameter's own term keeps the loss from being constant.
            let effects = [
                (90, format!("zero_grad({optimizer})")),
                (100, format!("backward({loss} + 0 * sum({}){inputs})", param.name)),
                (20, format!("clip_grad_norm({list}, 0.5)")),
                (8, format!("clip_grad_value({list}, 0.5)")),
                (85, format!("step({optimizer})")),
            ];
            for (chance, effect) in effects {
                if self.below(100) < chance {
                    self.statements.push(effect);
                }
            }
            if self.one_in(3) {
                output(&mut self, format!("grad_of({})", param.name));
            }
        }
        self.text(&optimizers)
    }

    /// Moves every parameter by the input `t` along a direction of its own. The outputs `d0`, `d1`
    /// and `d2` are a loss and its first two derivatives in `t`.
    pub fn derivatives(mut self) -> String {
        self.operations(5);
        let (loss, mut moves) = (self.loss(), Vec::new());
        for Value { name, ty } in self.params.clone() {
            let [start, direction] =
                [(); 2].map(|()| self.declare("input", ty.clone(), "normal(0, 0.7)").name);
            self.declarations.retain(|line| !line.starts_with(&format!("param {name}:")));
            self.declarations.push(String::new());
            moves.push(format!("{name} = {start} + t * {direction}"));
        }
        self.declarations.push("input t: f64[] requires_grad".into());
        self.statements.splice(0..0, moves);
        self.statements.push(format!("d0 = {loss}\nd1 = grad(d0, [t])\noutput d0 = d0\noutput d1 = d1\noutput d2 = grad(d1, [t])"));
        self.text(&[])
    }
}
