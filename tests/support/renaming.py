"""A program with every variable, function, class and attribute of its own renamed, line for line."""

import ast
import io
import tokenize

# Python or torch calls these, or reads them, by their names.
KEPT = {"forward", "backward", "step", "data", "grad", "weight", "bias", "training", "requires_grad"}


def renamed(source):
    """The public functions keep their names, by which the tests know them."""
    tree = ast.parse(source)
    nodes = list(ast.walk(tree))
    public = {node.name for node in tree.body if isinstance(node, ast.FunctionDef) and node.name[0] != "_"}
    imported = {(each.asname or each.name).split(".")[0] for each in nodes if isinstance(each, ast.alias)}
    defined = {node.name for node in nodes if isinstance(node, (ast.FunctionDef, ast.ClassDef))}
    parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    own = {name for name in defined | parameters | bound if not name.startswith("__")} - public - imported
    own -= KEPT & defined
    in_strings = (each for node in nodes if isinstance(node, ast.JoinedStr) for each in ast.walk(node))
    own -= {
        each.id for each in in_strings if isinstance(each, ast.Name)
    }  # Python 3.11 has no tokens for these
    stored = {
        node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    }
    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
    methods = {each.name for node in classes for each in node.body if isinstance(each, ast.FunctionDef)}
    in_classes = {t.id for node in classes for each in node.body for t in getattr(each, "targets", ())}
    attributes = (stored - KEPT - {"tensor"}) | (methods | in_classes) & own
    keywords = {  # those of torch's functions
        (each.lineno, each.col_offset)
        for node in nodes
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) not in defined
        for each in node.keywords
    }
    # A method may share its name with one of torch's functions.
    of_modules = {
        (node.end_lineno, node.end_col_offset)
        for node in nodes
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in imported
    }
    new = {name: f"n{at}{'_' * name.endswith('_')}" for at, name in enumerate(sorted(own | attributes))}
    new.update({name: f"_{new[name]}" for name in new if name.startswith("_")})
    lines, tokens = source.splitlines(), list(tokenize.generate_tokens(io.StringIO(source).readline))
    for before, token in reversed(list(zip(tokens, tokens[1:]))):
        is_ours = token.string in (attributes if before.string == "." else own)
        if (
            token.type == tokenize.NAME
            and is_ours
            and token.start not in keywords
            and token.end not in of_modules
        ):
            (row, start), (_, end) = token.start, token.end
            lines[row - 1] = lines[row - 1][:start] + new[token.string] + lines[row - 1][end:]
    return "\n".join(lines) + "\n"
