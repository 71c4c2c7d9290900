//! The cycles that a stage's instructions take when every operand is in the nearest cache.

use tune_schedule::{Annotation, Geometry, IterKey, Place, StageKey, native_lanes, volume};
use tune_target::{Cpu, Product};

// These constants are judgements. The trees correct what they get wrong.

/// The vector operations of a costly one, and of a dot product that has no instruction.
const OPERATIONS_PER_COSTLY: f64 = 11.0;
const OPERATIONS_PER_WIDENED_DOT: f64 = 4.0;
/// About a third of a transform matrix is zeros, if unrolling shows which. If not, selects look up
/// each element.
const NONZERO_SHARE: f64 = 0.65;
const OPERATIONS_PER_MATRIX_LOOKUP: f64 = 8.0;
/// What is left of elementwise operations once some have fused, or run beside the multipliers.
const ELEMENTWISE_SHARE: f64 = 0.7;
/// A producer of up to this many vectors never leaves the registers.
const HELD_VECTORS: f64 = 32.0;
/// A store, or a spill's reload, takes as long as this many loads.
const LOADS_PER_STORE: f64 = 2.0;
/// Broadcasts slow down at this rate once their rows fill this share of a set's ways.
const CROWDED_SET: f64 = 0.8;
const CROWDING_COST: f64 = 4.0;
/// Lowering leaves the padding tests in a large step, on the loads at its edges.
const CYCLES_PER_GUARDED_LOAD: f64 = 0.5;
/// The share of the shorter of arithmetic and loads that the longer does not hide.
const EXPOSED_SHARE: f64 = 0.12;
/// Adding up a vector's lanes, for each row and for the last one's latency.
const CYCLES_PER_HORIZONTAL_SUM: f64 = 6.0;
const HORIZONTAL_LATENCY: f64 = 10.0;
/// Entering a loop, and the branch that is mispredicted now and then on leaving it.
const CYCLES_PER_LOOP: f64 = 6.0;
const CYCLES_PER_GUARD: f64 = 2.0;
/// The branch to an edge tile, as a share of a whole tile's time.
const EDGE_OVERHEAD: f64 = 0.03;
/// A padding test has an edge on each side.
const VERSIONS_PER_GUARD: f64 = 2.0;

/// One stage's innermost code. A step is one pass of the innermost loop that is not unrolled.
#[derive(Clone, Debug, Default)]
pub(super) struct Issue {
    pub cycles: f64,
    pub steps: f64,
    pub cycles_per_step: f64,
    /// How many of the stage's loops, from the outermost, are not unrolled or vectorised.
    pub dynamic_loops: usize,
    pub innermost_passes: f64,
    pub statements: f64,
    pub vectors: f64,
    pub lane_use: f64,
    pub reduces_lanes: bool,
    pub accumulators: f64,
    pub unrolled_terms: f64,
    pub steps_per_accumulation: f64,
    pub vector_loads: f64,
    pub broadcasts: f64,
    pub gathered_lanes: f64,
    pub spills: f64,
    /// The rows of one operand that compete for a set of the first-level cache, per way.
    pub set_pressure: f64,
    pub guards: f64,
    /// About how many copies of the step lowering makes, for edges and padding.
    pub versions: f64,
    pub vector: Option<IterKey>,
    pub operations: f64,
}

impl Issue {
    pub fn of(geometry: &Geometry<'_>, key: StageKey, cpu: &Cpu) -> Issue {
        let mut issue = Issue::default();
        issue.count_loops(geometry, key, cpu);
        issue.count_accesses(geometry, key, cpu);
        issue.count_cycles(geometry, key, cpu);
        issue
    }

    fn count_loops(&mut self, geometry: &Geometry<'_>, key: StageKey, cpu: &Cpu) {
        let (stage, extent) = (geometry.state.stage(key), geometry.extent(key));
        let length = |iter: &IterKey| extent.iters[iter.0] as f64;
        let is_real = |iter: &&IterKey| length(iter) > 1.0 && Some(**iter) != stage.dot_product;
        let vector = stage
            .loops
            .iter()
            .rfind(is_real)
            .filter(|iter| stage.iters[iter.0].annotation == Annotation::Vectorize);
        let lanes = native_lanes(cpu, stage.definition.dtype) as f64;
        self.vectors = vector.map_or(1.0, |iter| (length(iter) / lanes).ceil());
        self.lane_use = vector.map_or(1.0, length) / (self.vectors * lanes);
        self.reduces_lanes = vector.is_some_and(|iter| stage.iters[iter.0].is_reduction);
        (self.accumulators, self.unrolled_terms, self.dynamic_loops) =
            (self.vectors, 1.0, stage.loops.len());

        let limit = stage.unroll_limit.unwrap_or(0) as f64;
        for iter in stage.loops.iter().rev() {
            if is_real(&iter) && Some(iter) != vector {
                let size = self.accumulators * self.unrolled_terms / self.vectors * length(iter);
                let is_unrolled =
                    stage.iters[iter.0].annotation == Annotation::Unroll || size <= limit;
                if !is_unrolled || geometry.state.attached_at(key, *iter).next().is_some() {
                    break;
                }
                *(if stage.iters[iter.0].is_reduction {
                    &mut self.unrolled_terms
                } else {
                    &mut self.accumulators
                }) *= length(iter);
            }
            self.dynamic_loops -= 1;
        }
        let dynamic = &stage.loops[..self.dynamic_loops];
        self.statements = self.accumulators * self.unrolled_terms;
        self.steps = extent.runs * dynamic.iter().map(length).product::<f64>();
        self.innermost_passes = dynamic.last().map_or(1.0, length);
        let accumulating = dynamic
            .iter()
            .rev()
            .filter(is_real)
            .take_while(|iter| stage.iters[iter.0].is_reduction);
        self.steps_per_accumulation = accumulating.map(length).product();
        self.vector = vector.copied();
    }

    fn count_accesses(&mut self, geometry: &Geometry<'_>, key: StageKey, cpu: &Cpu) {
        let stage = geometry.state.stage(key);
        let lanes = native_lanes(cpu, stage.definition.dtype) as f64;
        let quad =
            dot_product(geometry, key).map_or(1.0, |product| product.terms_per_word() as f64);
        let step =
            geometry.operands(key, geometry.axis_spans(key, &stage.loops[self.dynamic_loops..]));
        let one_vector = geometry.axis_spans(key, self.vector.as_slice());
        let is_stored_in_order = one_vector[..stage.shape().len()]
            .iter()
            .zip(stage.shape())
            .skip_while(|(span, _)| **span == 1)
            .skip(1)
            .all(|(_, size)| *size == 1);
        if !is_stored_in_order {
            self.gathered_lanes += self.accumulators * lanes / self.steps_per_accumulation;
        }
        for (whole, along) in step.iter().zip(geometry.operands(key, one_vector)) {
            let (shape, source) =
                (geometry.stored_shape(whole.source), geometry.state.stage(whole.source));
            let (elements, width) = (volume(&whole.spans) / quad, volume(&along.spans));
            let stride_of = |dimension: usize| shape[dimension + 1..].iter().product::<i64>();
            match along.spans.iter().rposition(|span| *span > 1) {
                // A tile's own producer is in registers already.
                _ if matches!(source.place, Place::At(..))
                    && volume(shape) <= HELD_VECTORS * lanes => {}
                None => self.broadcasts += elements.min(self.statements),
                Some(dimension) if stride_of(dimension) as f64 <= quad => {
                    self.vector_loads += (elements / width).min(self.statements / self.vectors)
                        * (width / lanes).ceil();
                }
                // Neighbouring columns are loaded together and transposed.
                Some(_) if whole.spans.last() >= Some(&Cpu::TRANSPOSED_COLUMNS) => {
                    self.gathered_lanes +=
                        elements.min(self.statements * lanes) / Cpu::TRANSPOSED_COLUMNS as f64
                }
                Some(_) => self.gathered_lanes += elements.min(self.statements * lanes),
            }
            for (dimension, &rows) in whole
                .spans
                .iter()
                .enumerate()
                .filter(|(_, rows)| **rows > 2 && source.alignments.is_empty())
            {
                let bytes = stride_of(dimension) * source.definition.dtype.bytes() as i64;
                let sets =
                    Cpu::L1_WAY_BYTES >> bytes.trailing_zeros().min(Cpu::L1_WAY_BYTES.ilog2());
                self.set_pressure = self.set_pressure.max(rows as f64 / sets as f64 / Cpu::L1_WAYS);
            }
        }
    }

    fn count_cycles(&mut self, geometry: &Geometry<'_>, key: StageKey, cpu: &Cpu) {
        let stage = geometry.state.stage(key);
        let work = geometry.work(key);
        let reduces = stage
            .loops
            .iter()
            .any(|iter| stage.iters[iter.0].is_reduction && stage.iters[iter.0].extent > 1);
        let mut operations =
            f64::from(work.arithmetic) + OPERATIONS_PER_COSTLY * f64::from(work.costly);
        let matrices = stage.inputs.iter().map(|input| geometry.state.stage(*input));
        let matrices = matrices
            .filter(|input| {
                input.inputs.is_empty() && input.place == Place::Inline && !input.shape().is_empty()
            })
            .count();
        operations = match dot_product(geometry, key) {
            Some(product) if product.is_of_bytes() => {
                if cpu.dot_product {
                    1.0
                } else {
                    OPERATIONS_PER_WIDENED_DOT
                }
            }
            Some(product) => {
                cpu.matrix_instruction(product).map_or(OPERATIONS_PER_WIDENED_DOT, |it| it.cost)
            }
            // A factor that is widened or scaled serves a whole row of the tile.
            _ if self.accumulators > self.vectors
                && self.broadcasts > 0.0
                && has_narrow_vectors(geometry, key) =>
            {
                1.0 + (operations - 1.0) * self.vectors / self.accumulators
            }
            _ if matrices > 0 && self.steps_per_accumulation == 1.0 => {
                NONZERO_SHARE.powi(matrices as i32)
            }
            _ if matrices > 0 => OPERATIONS_PER_MATRIX_LOOKUP * matrices as f64,
            // A sum is fused with the product before it.
            _ if reduces => operations.max(1.0),
            _ => ELEMENTWISE_SHARE * operations,
        };
        (self.operations, self.guards) = (operations, f64::from(work.guards));

        let registers = cpu.vector_registers() as f64;
        let is_held = self.steps_per_accumulation > 1.0;
        let operands = if self.broadcasts > 0.0 { self.vectors + 1.0 } else { 2.0 };
        self.spills = if cpu.loads_first() && reduces {
            (self.accumulators + self.vector_loads + self.broadcasts + 1.0 - registers).max(0.0)
        } else if is_held {
            (self.accumulators + operands - registers).max(0.0) * self.unrolled_terms
        } else {
            0.0
        };
        // A core that splits its widest vectors in two does so for loads and stores as well.
        let cycles_per_load = 1.0 / cpu.fma_per_cycle.min(Cpu::LOADS_PER_CYCLE);
        let stores = if is_held { self.spills } else { self.accumulators };
        let broadcasting = self.broadcasts / Cpu::LOADS_PER_CYCLE;
        let guarded_loads = if is_held { 0.0 } else { self.guards.min(1.0) * self.vector_loads };
        let memory = (self.vector_loads + LOADS_PER_STORE * self.spills + LOADS_PER_STORE * stores)
            * cycles_per_load
            + broadcasting * (1.0 + CROWDING_COST * (self.set_pressure - CROWDED_SET).max(0.0))
            + Cpu::CYCLES_PER_GATHERED_LANE * self.gathered_lanes
            + CYCLES_PER_GUARDED_LOAD * guarded_loads;
        let arithmetic = self.statements * operations / cpu.fma_per_cycle;
        let chain = if is_held { Cpu::MULTIPLY_ADD_LATENCY * self.unrolled_terms } else { 1.0 };
        let most = arithmetic.max(memory).max(chain);
        self.cycles_per_step = most + EXPOSED_SHARE * arithmetic.min(memory) + 1.0 / most.max(2.0);

        let horizontal = if self.reduces_lanes {
            CYCLES_PER_HORIZONTAL_SUM * self.accumulators / self.vectors + HORIZONTAL_LATENCY
        } else {
            0.0
        };
        let per_accumulation =
            horizontal + if is_held { self.accumulators * cycles_per_load } else { 0.0 };
        let per_loop = if self.dynamic_loops == 0 {
            0.0
        } else {
            CYCLES_PER_LOOP + CYCLES_PER_GUARD * self.guards
        };
        let per_step = self.cycles_per_step
            + per_accumulation / self.steps_per_accumulation
            + per_loop / self.innermost_passes;
        let least_share = (chain + broadcasting) / self.cycles_per_step;
        let edges = self.edge_cost(geometry, key, cpu, least_share.min(1.0));
        self.cycles = self.steps * per_step / geometry.extent(key).overhang * edges;
    }

    /// How much longer the stage takes because its edge tiles are smaller, and slower for their
    /// size. No tile takes under `least_share` of a whole one's time.
    fn edge_cost(
        &mut self,
        geometry: &Geometry<'_>,
        key: StageKey,
        cpu: &Cpu,
        least_share: f64,
    ) -> f64 {
        let stage = geometry.state.stage(key);
        let tile = geometry.axis_spans(key, &stage.loops[self.dynamic_loops..]);
        let lanes = native_lanes(cpu, stage.definition.dtype) as f64;
        let vector = self.vector.map(|iter| geometry.axis_spans(key, &[iter]));
        // Only a stage that is cut into tiles by its own loops has edges within its region.
        let region = &geometry.extent(key).region;
        let size_of = |axis: usize| {
            if region[axis] > tile[axis] { region[axis] } else { stage.shape()[axis] }
        };
        let mut cost = 1.0;
        self.versions = 1.0 + VERSIONS_PER_GUARD * self.guards;
        for axis in (0..region.len()).filter(|axis| size_of(*axis) % tile[*axis] != 0) {
            let (size, length) = (size_of(axis) as f64, tile[axis] as f64);
            let rest = size % length;
            let is_vector = vector.as_ref().is_some_and(|spans| spans[axis] > 1);
            let share =
                if is_vector { (rest / lanes).ceil() / self.vectors } else { rest / length };
            cost *= ((size / length).floor() + (share + EDGE_OVERHEAD).max(least_share)) * length
                / size;
            self.versions *= 1.0 + share;
        }
        cost
    }
}

fn dot_product(geometry: &Geometry<'_>, key: StageKey) -> Option<Product> {
    geometry.state.stage(key).dot_product.and_then(|_| geometry.state.narrow_product(key))
}

/// Whether a float sum multiplies a float32 factor by narrow ones.
fn has_narrow_vectors(geometry: &Geometry<'_>, key: StageKey) -> bool {
    let state = geometry.state;
    let is_narrow = |input: &StageKey| state.stage(*input).definition.dtype.bytes() < 4;
    let mut factors = state.stored_factors(key).into_iter().flatten();
    factors.any(|(source, _)| !is_narrow(&source)) && state.stage(key).inputs.iter().any(is_narrow)
}
