//! Loads and stores: scalar, broadcast, contiguous, strided or gathered, and masked where needed.

use tune_ir::{CompareOp, DType};
use tune_schedule::{Access, Index, Interval, MAX_SHUFFLED_STRIDE, Memory, Value};
use tune_target::Isa;

use super::{Name, Printer, computed_as, stored_as};

impl Printer<'_> {
    /// The address of an element whose index is the same in every lane.
    pub(super) fn address(&mut self, access: &Access, index: &Index) -> Name {
        let (kind, scalar) = (stored_as(access.dtype), self.index_type());
        let mut address = self.buffers[&access.buffer].clone();
        for (term, depth) in self.scalar_terms(index) {
            (address, _) =
                self.place(depth, format!("getelementptr {kind}, ptr {address}, {scalar} {term}"));
        }
        // Not hoisted, so that the constant becomes part of the instruction that uses it.
        if index.constant != 0 {
            // WebAssembly's offsets do not wrap around, so LLVM uses one only where it is told of no need to.
            let is_offset = self.is_wasm()
                && index.constant > 0
                && self.ranges.bounds(index).low >= index.constant;
            let (promise, offset) = (if is_offset { " inbounds" } else { "" }, index.constant);
            address = self.function.compute(format!(
                "getelementptr{promise} {kind}, ptr {address}, {scalar} {offset}"
            ));
        }
        match self.guard.clone().filter(|_| !self.is_always_inside(access)) {
            Some(guard) => {
                let start = &self.buffers[&access.buffer];
                self.function.compute(format!("select i1 {guard}, ptr {address}, ptr {start}"))
            }
            None => address,
        }
    }

    /// Whether the same load is harmless at the start of its buffer.
    pub(super) fn can_divert(&self, access: &Access) -> bool {
        let fits = self.program.buffer(access.buffer).least_elements() >= self.lanes as i64;
        fits && matches!(self.ramp(&access.index), Some((_, 0 | 1))) && !access.index.reads_data()
    }

    /// The first lane's index and the step between lanes, if that is constant.
    pub(super) fn ramp(&self, index: &Index) -> Option<(Index, i64)> {
        let (varying, first) = index.partition(|atom, _| self.varies(atom));
        let stride = self.lane.map_or(Some(0), |lane| varying.stride(lane))?;
        (varying.terms().len() == usize::from(stride != 0)).then_some((first, stride))
    }

    /// Whether every lane is inside the buffer whatever the guards say, so that reading is harmless.
    pub(super) fn is_always_inside(&self, access: &Access) -> bool {
        let Interval { low, high } = self.ranges.bounds(&access.index);
        low >= 0 && high < self.program.buffer(access.buffer).least_elements()
    }

    pub(super) fn read(&mut self, access: &Access, instruction: String) -> Name {
        self.function.compute_as(instruction, self.versions.get(&access.buffer).copied())
    }

    pub(super) fn load(&mut self, access: &Access) -> Name {
        match self.register(access, 0) {
            Some(scalar) if access.index.terms().is_empty() => {
                self.splat(computed_as(access.dtype), &scalar)
            }
            Some(vector) => vector,
            None => self.load_from_memory(access),
        }
    }

    /// One vector of a horizontal reduction.
    pub(super) fn load_partials(&mut self, first: &Access, shift: i64) -> Name {
        self.register(first, shift).unwrap_or_else(|| {
            let stored = self.load_consecutive(first, &(first.index.clone() + shift));
            self.for_computing(first.dtype, stored)
        })
    }

    fn load_from_memory(&mut self, access: &Access) -> Name {
        let (scalar, align) = (stored_as(access.dtype), access.dtype.bytes());
        let mask = self.mask.lanes.clone().filter(|_| !self.is_always_inside(access));
        let stored = match (self.ramp(&access.index), &mask) {
            (Some((first, 0)), _) => {
                let mut address = self.address(access, &first);
                if let Some(mask) = mask.filter(|_| self.mask.may_be_empty) {
                    address = self.unless_empty(&mask, access, &address);
                }
                let element =
                    self.read(access, format!("load {scalar}, ptr {address}, align {align}"));
                self.splat(scalar, &element)
            }
            (Some((first, 1)), None) => self.load_consecutive(access, &first),
            (Some((first, 1)), Some(mask)) => {
                let is_at_risk = self.cpu.isa == Isa::Avx2 && align >= 4;
                let mask = if is_at_risk { self.opaque(mask) } else { mask.clone() };
                let address = self.address(access, &first);
                self.load_masked(access, ("load", "p0"), ("ptr", &address), &mask)
            }
            (Some((first, stride)), None) if stride.abs() <= MAX_SHUFFLED_STRIDE => {
                self.load_with_gaps(access, first, stride)
            }
            (Some((first, stride)), None) if self.can_transpose(access) => {
                self.load_column(access, &first, stride)
            }
            _ => {
                let (addresses, pointers) = (self.addresses(access), self.vector_of("ptr"));
                let mask = mask.unwrap_or_else(|| self.splat("i1", "1"));
                let intrinsic = ("gather", &*self.mangled("ptr"));
                self.load_masked(access, intrinsic, (&pointers, &addresses), &mask)
            }
        };
        self.for_computing(access.dtype, stored)
    }

    /// The address, or its buffer's start if no lane counts. A masked gather takes ten times as long.
    fn unless_empty(&mut self, mask: &Name, access: &Access, address: &Name) -> Name {
        let any = self.any_lane(mask);
        let start = &self.buffers[&access.buffer];
        self.function.compute(format!("select i1 {any}, ptr {address}, ptr {start}"))
    }

    pub(super) fn any_lane(&mut self, mask: &Name) -> Name {
        let (bits, lanes) = (self.vector_of("i1"), self.lanes);
        let number = self.function.compute(format!("bitcast {bits} {mask} to i{lanes}"));
        self.function.compute(format!("icmp ne i{lanes} {number}, 0"))
    }

    /// Calls an intrinsic whose name ends with how it spells the type of `source`.
    fn load_masked(
        &mut self,
        access: &Access,
        (name, ending): (&str, &str),
        source: (&str, &str),
        mask: &str,
    ) -> Name {
        let (scalar, align) = (stored_as(access.dtype), access.dtype.bytes().to_string());
        let (vector, bits) = (self.vector_of(scalar), self.vector_of("i1"));
        let function = format!("llvm.masked.{name}.{}.{ending}", self.mangled(scalar));
        let arguments = [source, ("i32", &align), (&bits, mask), (&vector, "zeroinitializer")];
        let call = self.call_text(&vector, &function, &arguments);
        self.read(access, format!("call {call}"))
    }

    /// Loads two halves that overlap, since one load of the odd length would be split badly.
    fn load_with_gaps(&mut self, access: &Access, first: Index, stride: i64) -> Name {
        let (scalar, align, lanes) =
            (stored_as(access.dtype), access.dtype.bytes(), self.lanes as i64);
        let span = (lanes - 1) * stride.abs() + 1;
        let width = (span as u64).div_ceil(2).next_power_of_two() as i64;
        let lowest = stride.min(0) * (lanes - 1);
        let [low, high] = [0, span - width].map(|offset| {
            let address = self.address(access, &(first.clone() + (lowest + offset)));
            self.read(access, format!("load <{width} x {scalar}>, ptr {address}, align {align}"))
        });
        let picks = (0..lanes).map(|lane| lane * stride - lowest);
        let picks = picks.map(|at| if at < width { at } else { at + 2 * width - span });
        self.shuffle(scalar, width, &low, &high, picks.collect())
    }

    /// Hides a mask's value, with which LLVM 22 can leave the buffer. For AVX2 it makes the empty
    /// half of a load a plain load, and for AVX-512 it stores one narrowed lane at its old width.
    fn opaque(&mut self, mask: &Name) -> Name {
        let (bits, lanes) = (self.vector_of("i1"), self.lanes);
        let depth = (!mask.starts_with('%')).then_some(0);
        let (number, _) = self.place(depth, format!("bitcast {bits} {mask} to i{lanes}"));
        let (wide, _) = self.place(depth, format!("zext i{lanes} {number} to i32"));
        let (hidden, _) = self.place(depth, format!("call i32 asm \"\", \"=r,0\"(i32 {wide})"));
        let (number, _) = self.place(depth, format!("trunc i32 {hidden} to i{lanes}"));
        self.place(depth, format!("bitcast i{lanes} {number} to {bits}")).0
    }

    fn load_consecutive(&mut self, access: &Access, first: &Index) -> Name {
        let (vector, address) =
            (self.vector_of(stored_as(access.dtype)), self.address(access, first));
        self.read(access, format!("load {vector}, ptr {address}, align {}", access.dtype.bytes()))
    }

    fn for_computing(&mut self, dtype: DType, stored: Name) -> Name {
        match dtype {
            DType::Bool => self.compare(CompareOp::Ne, DType::U8, &stored, "zeroinitializer"),
            DType::F16 | DType::BF16 => self.widen_half(&stored, dtype),
            _ => stored,
        }
    }

    pub(super) fn store(&mut self, access: &Access, value: &Value) {
        if self.register(access, 0).is_some() {
            let value = self.value(value);
            return self.assign_register(access, &value);
        }
        let (scalar, align) = (stored_as(access.dtype), access.dtype.bytes());
        let value = self.stored(value);
        let (vector, mangled) = (self.vector_of(scalar), self.mangled(scalar));
        let (bits, align_text) = (self.vector_of("i1"), align.to_string());
        let is_accumulator = self.program.buffer(access.buffer).memory == Memory::Accumulator;
        let first = self.ramp(&access.index).filter(|(_, stride)| *stride == 1 || self.lanes == 1);
        let instruction = match (first, self.mask.lanes.clone().filter(|_| !is_accumulator)) {
            (Some((first, _)), None) => format!(
                "store {vector} {value}, ptr {}, align {align}",
                self.address(access, &first)
            ),
            (Some((first, _)), Some(mask)) => {
                let mask = if self.cpu.isa == Isa::Avx512 { self.opaque(&mask) } else { mask };
                let address = self.address(access, &first);
                let arguments =
                    [(&*vector, &*value), ("ptr", &address), ("i32", &align_text), (&bits, &mask)];
                format!(
                    "call {}",
                    self.call_text("void", &format!("llvm.masked.store.{mangled}.p0"), &arguments)
                )
            }
            (None, mask) => {
                let (addresses, pointers) = (self.addresses(access), self.vector_of("ptr"));
                let mask = mask.unwrap_or_else(|| self.splat("i1", "1"));
                let arguments = [
                    (&*vector, &*value),
                    (&pointers, &addresses),
                    ("i32", &align_text),
                    (&bits, &mask),
                ];
                let function = format!("llvm.masked.scatter.{mangled}.{}", self.mangled("ptr"));
                format!("call {}", self.call_text("void", &function, &arguments))
            }
        };
        self.function.line(format_args!("{instruction}"));
        *self.versions.entry(access.buffer).or_default() += 1;
    }

    fn addresses(&mut self, access: &Access) -> Name {
        let (varying, uniform) = access.index.partition(|atom, _| self.varies(atom));
        let (first, offsets) = (self.address(access, &uniform), self.index_i32(&varying));
        let (kind, indices) = (stored_as(access.dtype), self.vector_of("i32"));
        self.function.compute(format!("getelementptr {kind}, ptr {first}, {indices} {offsets}"))
    }

    /// Into the second-level cache, so that it does not evict what the loop is using.
    pub(super) fn prefetch(&mut self, access: &Access) {
        let address = self.address(access, &access.index);
        let (read, locality, data) = (("i32", "0"), ("i32", "2"), ("i32", "1"));
        let call =
            self.call_text("void", "llvm.prefetch.p0", &[("ptr", &address), read, locality, data]);
        self.function.line(format_args!("call {call}"));
    }
}
