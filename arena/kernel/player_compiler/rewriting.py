# mypy: disable-error-code="no-untyped-call, attr-defined"
"""A Numba compiler pass that replaces each operation in a user's function with its exact implementation."""

import dis
from types import ModuleType
from typing import Any

from numba.core import ir, ir_utils
from numba.core.compiler import CompilerBase, DefaultPassBuilder, StateDict
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.errors import UnsupportedError
from numba.core.untyped_passes import IRProcessing

from arena.kernel.player_compiler import values
from arena.kernel.player_compiler.operators import METHODS, find_implementation, make_in_place
from arena.kernel.player_compiler.scalars import Deoptimize, encode_scalar, require

FLAG_FIELDS_KEY = "<flag fields>"
"""The global of a translated function that lists the view's boolean fields."""
_RESERVED_NAMES = ("len", "range", "slice")  # Numba rejects any other value under these names.
_UNCHANGED_EXPRESSIONS = {"build_tuple", "build_list", "cast", "iternext", "pair_second", "undef", "null"}


def _convert_constant(value: object) -> Any:
    if isinstance(value, tuple | frozenset):
        return tuple(map(_convert_constant, value))
    return value if isinstance(value, str) else encode_scalar(value, {})


class _Rewriter:
    """Rewrites the blocks of one function in place."""

    def __init__(self, function_ir: ir.FunctionIR) -> None:
        self._ir = function_ir
        self._statements: list[ir.Stmt] = []
        function = function_ir.func_id.func
        self._flag_fields = function.__globals__[FLAG_FIELDS_KEY]
        self._definitions = ir_utils.build_definitions(function_ir.blocks)
        first_block = function_ir.blocks[min(function_ir.blocks)]
        self._scope = first_block.scope
        self._location = first_block.loc
        # Numba reads an unassigned variable as zero, so each that may be unassigned gets a flag.
        self._assignment_flags = {
            instruction.argval: self._scope.redefine("$is_assigned", self._location)
            for instruction in dis.get_instructions(function)
            if instruction.opname == "LOAD_FAST_CHECK"
        }
        self._branch_conditions = {
            block.terminator.cond.name for block in function_ir.blocks.values() if type(block.terminator) is ir.Branch
        }

    def rewrite_blocks(self) -> None:
        for flag in self._assignment_flags.values():
            self._emit_assignment(ir.Const(False, self._location), flag)
        for _, block in sorted(self._ir.blocks.items()):
            if isinstance(block.terminator, ir.Raise):  # the interpreter builds the exception
                self._location = block.terminator.loc
                exception = self._emit_assignment(ir.Global("Deoptimize", Deoptimize, self._location))
                self._statements.append(ir.Raise(exception, self._location))
            else:
                for statement in block.body:
                    self._location = statement.loc
                    self._rewrite_statement(statement)
            block.body = self._statements
            self._statements = []
        self._ir._definitions = ir_utils.build_definitions(self._ir.blocks)

    def _emit_assignment(self, value: object, target: ir.Var | None = None) -> ir.Var:
        target = target or self._scope.redefine("$exact", self._location)
        self._statements.append(ir.Assign(value, target, self._location))
        return target

    def _make_call(self, function: object, *arguments: ir.Var) -> object:
        callee = self._emit_assignment(ir.Global("operation", function, self._location))
        return ir.Expr.call(callee, list(arguments), (), self._location)

    def _find_definition(self, variable: ir.Var) -> Any:
        """Return the only value that the temporary `variable` is assigned, or None."""
        definitions = self._definitions.get(variable.name, []) if variable.is_temp else []
        return definitions[0] if len(definitions) == 1 else None

    def _find_module(self, variable: ir.Var) -> ModuleType | None:
        definition = self._find_definition(variable)
        value = definition.value if isinstance(definition, ir.Global | ir.FreeVar) else None
        if getattr(definition, "op", "") == "getattr":
            value = getattr(self._find_module(definition.value), definition.attr, None)
        return value if isinstance(value, ModuleType) else None

    def _is_method(self, expression: Any) -> bool:
        if getattr(expression, "op", "") != "getattr" or expression.attr not in METHODS:
            return False
        is_called = any(
            self._find_definition(call.func) is expression
            for definitions in self._definitions.values()
            for call in definitions
            if getattr(call, "op", "") == "call"
        )
        return is_called and not self._find_module(expression.value)

    def _is_iterator_call(self, expression: Any) -> bool:
        """Return whether it calls `enumerate` or `zip`, whose results Numba cannot return from a function."""
        callee = self._find_definition(expression.func) if getattr(expression, "op", "") == "call" else None
        return isinstance(callee, ir.Global) and any(callee.value is function for function in (enumerate, zip))

    def _convert_iterable(self, variable: ir.Var) -> ir.Var:
        if self._is_iterator_call(self._find_definition(variable)):
            return variable
        return self._emit_assignment(self._make_call(values.to_iterable, variable))

    def _rewrite_statement(self, statement: ir.Stmt) -> None:
        target = statement.target if isinstance(statement, ir.Assign) else None
        for variable in statement.list_vars():
            if variable is not target and variable.unversioned_name in self._assignment_flags:
                self._emit_assignment(self._make_call(require, self._assignment_flags[variable.unversioned_name]))
        if target is not None:
            if target.name in self._branch_conditions and getattr(statement.value, "op", "") == "call":
                self._emit_assignment(self._make_call(values.get_truth, *statement.value.args), target)
            else:
                self._emit_assignment(self._rewrite_value(statement.value), target)
            if target.unversioned_name in self._assignment_flags:
                self._emit_assignment(ir.Const(True, self._location), self._assignment_flags[target.unversioned_name])
        elif isinstance(statement, ir.SetItem):
            self._emit_assignment(self._make_call(values.set_item, statement.target, statement.index, statement.value))
        elif isinstance(statement, ir.Jump | ir.Branch | ir.Return):
            self._statements.append(statement)
        elif not isinstance(statement, ir.Del):
            raise UnsupportedError("this statement is not supported in compiled code", loc=self._location)

    def _rewrite_value(self, value: Any) -> Any:
        if isinstance(value, ir.Const) and isinstance(value.value, slice):
            bounds = _convert_constant((value.value.start, value.value.stop, value.value.step))
            arguments = [self._emit_assignment(ir.Global("constant", bound, self._location)) for bound in bounds]
            return self._make_call(values.make_slice, *arguments)
        if isinstance(value, ir.Const):
            return ir.Global("constant", _convert_constant(value.value), self._location)
        if isinstance(value, ir.Global | ir.FreeVar) and value.name in _RESERVED_NAMES:
            is_slice_syntax = value.value is slice
            return ir.Global("operation", values.make_slice if is_slice_syntax else value.value, self._location)
        if isinstance(value, ir.Var | ir.Arg | ir.Global | ir.FreeVar):
            return value
        match getattr(value, "op", ""):
            case "binop":
                return self._make_call(find_implementation(value.fn), value.lhs, value.rhs)
            case "inplace_binop":
                return self._make_call(make_in_place(find_implementation(value.immutable_fn)), value.lhs, value.rhs)
            case "unary":
                return self._make_call(find_implementation(value.fn), value.value)
            case "getattr":
                return self._rewrite_attribute(value)
            case "getitem":
                index = self._find_definition(value.index)
                if isinstance(index, ir.Const) and type(index.value) is int and abs(index.value) < 2**31:
                    return self._make_call(values.make_constant_getter(index.value), value.value)
                return self._make_call(values.get_item, value.value, value.index)
            case "static_getitem" | "pair_first":
                return self._make_call(values.box, self._emit_assignment(value))
            case "getiter":
                return ir.Expr.getiter(self._convert_iterable(value.value), self._location)
            case "exhaust_iter":
                convert = values.to_triple if value.count == 3 else values.to_unpackable
                return ir.Expr.exhaust_iter(
                    self._emit_assignment(self._make_call(convert, value.value)), value.count, self._location
                )
            case "call":
                if self._is_iterator_call(value):
                    iterables = [self._convert_iterable(argument) for argument in value.args]
                    return ir.Expr.call(value.func, iterables, value.kws, self._location, value.vararg)
                callee = self._find_definition(value.func)
                if not self._is_method(callee):
                    return value
                if not value.kws and not value.vararg:
                    return self._make_call(METHODS[callee.attr], value.func, *value.args)
            case name if name in _UNCHANGED_EXPRESSIONS:
                return value
        raise UnsupportedError("this expression is not supported in compiled code", loc=self._location)

    def _rewrite_attribute(self, expression: ir.Expr) -> object:
        if module := self._find_module(expression.value):
            if not hasattr(module, expression.attr):
                message = f"{module.__name__}.{expression.attr} is not supported in compiled code"
                raise UnsupportedError(message, loc=self._location)
            return ir.Global("attribute", getattr(module, expression.attr), self._location)
        if self._is_method(expression):
            return expression.value  # the receiver, which the call passes on
        if expression.attr == "append":  # Numba infers an empty list's item type from this method
            return expression
        if expression.attr == "value":
            return self._make_call(values.get_value_attribute, expression.value)
        box = values.box_flag if expression.attr in self._flag_fields else values.box
        return self._make_call(box, self._emit_assignment(expression))


@register_pass(mutates_CFG=True, analysis_only=False)
class _RewritePass(FunctionPass):
    _name = "rewrite_to_exact_operations"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: StateDict) -> bool:
        _Rewriter(state.func_ir).rewrite_blocks()
        state.typingctx.refresh()  # the rewrite may have registered overloads
        return True


class ExactCompiler(CompilerBase):
    """Numba's nopython pipeline, preceded by the rewrite."""

    def define_pipelines(self) -> list[PassManager]:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.add_pass_after(_RewritePass, IRProcessing)
        pipeline.finalize()
        return [pipeline]
