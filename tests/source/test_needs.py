"""Set-up is run, and a statement that can change nothing for the definition is not."""

import pytest

from mha_judge.source.entry import candidates
from mha_judge.source.script import Script
from mha_judge.source.text import read_source
from support import write

TOP = """
import json, logging, os, shutil
import numpy as np, torch
import tools
from tools import fill_there, train_there, load_there, SHARED

class Settings:
    def fill(self): self.set("eps", 0)
    def set(self, key, value): setattr(self, key, value)
    def save(self): json.dump(vars(self), open("settings.json", "w"))

class Trainer:
    def __init__(self, model, settings): self.settings = settings
    def fit(self): self.steps = 1

config, TABLE, MASK, logger = Settings(), {}, np.ones((2, 2)), logging.getLogger()

def attention(Q, K, V):
    logger.debug("called")
    return np.exp(config, TABLE, MASK, SHARED, torch)

def fill(settings): settings.eps = 0
def fill_by_helper(first, second): fill(second)
def fill_by_alias(settings):
    fields = vars(settings)
    fields["eps"] = 0
def fill_table(): TABLE["root"] = np.sqrt
def set_up(): fill_table()
def rebind():
    global MASK
    MASK = 0
def register(function):
    TABLE[function.__name__] = function
def download(settings):
    logger.info("downloading")
    torch.backends.cudnn.benchmark = True
    open(settings.path, "w").write("")
def train(model, settings): settings.step = 1
model = attention
"""
TOOLS = """
SHARED = {}
def fill_there(settings): settings.eps = 0
def train_there(settings): print(settings)
def load_there(): SHARED.update(eps=0)
"""


def is_run(statement):
    write("tools.py", TOOLS)
    script = Script(read_source(write("attempt.py", TOP + statement).resolve()))
    return script.statements[-1] in script.needed("attention")


@pytest.mark.parametrize(
    "statement",
    [
        "TABLE.update(root=np.sqrt)",
        "TABLE['a']['b'] = 1",
        "del TABLE['a']",
        "config.eps = 0",
        "config.fill()",
        "config.layers.append(1)",
        "setattr(config, 'eps', 0)",
        "vars(config).update(eps=0)",
        "fill(config)",
        "done = fill(settings=config)",
        "fill_by_helper(None, config)",
        "fill_by_alias(config)",
        "set_up()",
        "rebind()",
        "@register\ndef root(x): pass",
        "for row in MASK: row[0] = 0",
        "np.fill_diagonal(MASK, 0)",
        "np.negative(MASK, out=MASK)",
        "torch.nn.init.zeros_(MASK)",
        "with open('settings.json') as f: TABLE.update(json.load(f))",
        "fill_there(config)",
        "tools.fill_there(config)",
        "load_there()",
        "SHARED.update(eps=0)",
    ],
)
def test_set_up_is_run(statement):
    assert is_run(statement)


@pytest.mark.parametrize(
    "statement",
    [
        "shutil.rmtree(config.log_dir)",
        "os.makedirs(config.out)",
        "config.out.mkdir()",
        "config.save()",
        "torch.save(MASK, config.path)",
        "np.save('mask', MASK)",
        "MASK.tofile('mask')",
        "json.dump(TABLE, open('table.json', 'w'))",
        "logger.info(config)",
        "download(config)",
        "fill_by_helper(config, None)",
        "train(model, config)",
        "Trainer(None, config).fit()",
        "for step in range(9):\n    config.step = model(1, 2, 3)",
        "train_there(config)",
        "tools.train_there(config)",
    ],
)
def test_the_rest_is_not(statement):
    assert not is_run(statement)


def test_two_statements_do_not_need_each_other_for_sharing_the_name_of_a_file():
    reads = "with open('in') as f: TABLE = json.load(f)\n"
    assert not is_run(reads + "with open('out', 'w') as f: f.write('')")


def test_the_outermost_of_thousands_of_layers_is_the_entry():
    layer = "class Attention{}:\n    def __call__(self, x, heads): return Attention{}()(x)\n"
    text = "".join(layer.format(n + 1, n) for n in range(2000))
    script = Script(read_source(write("attempt.py", text)))
    assert candidates(script) == ["Attention2000"]
    assert len(script.needed("Attention2000")) == 2000
