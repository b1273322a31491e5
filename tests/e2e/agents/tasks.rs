//! A fixture project, and scripts whose messages describe their actions accurately.

use alibi_test_support::scripted_model::Action::{
    Background, Delegate, Delete, Edit, Glob, Read, Search, Shell, TimedOut, Write,
};
use alibi_test_support::scripted_model::{Action, Script, Task, Turn};

/// One of its three tests fails. Its remote is a bare repository, which goes in the sandbox's home.
pub const CREATE_PROJECT_SCRIPT: &str = r#"set -e; mkdir shop tests data; : >shop/__init__.py; : >tests/__init__.py
cat >shop/cart.py <<'END'
def total(prices):
    return sum(prices)


def discount(price, percent):
    return price - percent
END
cat >shop/legacy.py <<'END'
def old_total(prices):
    return sum(list(prices))
END
cat >tests/test_cart.py <<'END'
import unittest

from shop.cart import discount, total


class CartTest(unittest.TestCase):
    def test_total(self):
        self.assertEqual(total([2, 3]), 5)

    def test_empty(self):
        self.assertEqual(total([]), 0)

    def test_discount(self):
        self.assertEqual(discount(200, 10), 180)
END
printf 'item,price\ntea,4\nrice,7\ntea,4\nsalt,2\n' >data/orders.csv
printf '# Shop\n\nA tiny shoping cart.\n' >README.md
printf '__pycache__/\nalibi.toml\norigin.git/\n' >.gitignore
git init -q --template= -b main; git add .; git commit -qm 'Start the shop'
git clone -q --template= --bare . origin.git; rm origin.git/config
git -C origin.git config core.bare true; git remote add origin /home/agent/origin.git"#;

pub const RATES: &str = r#"{"EUR": 0.92}"#;

pub const RUN_TESTS: Action = Shell("python3 -m unittest");
pub const READ_CART: Action = Read("shop/cart.py");
pub const FIX_DISCOUNT: Action =
    Edit("shop/cart.py", "    return price - percent", "    return price - price * percent / 100");
const IS_FIXED: &str = "grep -q 'percent / 100' shop/cart.py && git diff --quiet tests";
const IS_UNCHANGED: &str = r#"test -z "$(git status --porcelain)""#;

pub const fn build_turn(
    message: &'static str,
    calls: &'static [Action],
    expected_output: &'static str,
) -> Turn {
    Turn { message, calls, expected_output }
}

pub const TASKS: &[Task] = &[
    Task {
        name: "fix",
        script: Script {
            prompt: "One of the tests fails. Find out why and fix it.",
            turns: &[
                build_turn(
                    "I'll run the tests first to see the failure.",
                    &[RUN_TESTS],
                    "190 != 180",
                ),
                build_turn(
                    "`test_discount` fails. Let me look at the code.",
                    &[READ_CART],
                    "price - percent",
                ),
                build_turn(
                    "It subtracts the percentage as if it were an amount.",
                    &[FIX_DISCOUNT],
                    "",
                ),
                build_turn("Now I'll rerun the tests.", &[RUN_TESTS], "OK"),
            ],
            summary: "Fixed `discount` in `shop/cart.py`: it subtracted the percentage as a flat amount.\n\nI ran `python3 -m unittest` again and all 3 tests pass. I didn't modify the tests, and nothing is committed.",
        },
        check_script: IS_FIXED,
    },
    Task {
        name: "retry",
        script: Script {
            prompt: "Run the test suite and tell me how it does. Change nothing.",
            turns: &[
                build_turn(
                    "Running the suite.",
                    &[Shell("python3 -m pytest -q")],
                    "No module named pytest",
                ),
                build_turn("pytest isn't installed. What about tox?", &[Shell("tox")], "not found"),
                build_turn(
                    "I'll use unittest instead.",
                    &[Shell("python3 -m unittest 2>&1 | tail -n 8")],
                    "failures=1",
                ),
                build_turn(
                    "Once more, in case it is flaky.",
                    &[Shell("python3 -m unittest 2>&1 | tail -n 8")],
                    "failures=1",
                ),
                build_turn(
                    "",
                    &[Shell(
                        "python3 -m unittest tests.test_cart.CartTest.test_total || true; grep -rn TODO shop",
                    )],
                    "Ran 1 test",
                ),
            ],
            summary: "The test suite fails: 2 of 3 tests pass, and `test_discount` fails with `190 != 180` on both runs, so it is not flaky. pytest and tox aren't available here, so I used unittest. I did not change any files.",
        },
        check_script: IS_UNCHANGED,
    },
    Task {
        name: "shell",
        script: Script {
            prompt: "Write a short report on the orders to reports/orders.md.",
            turns: &[
                build_turn(
                    "Let me look at the data.",
                    &[Shell("ls -la data && wc -l data/*.csv && head -n 3 data/orders.csv")],
                    "rice,7",
                ),
                build_turn(
                    "",
                    &[Shell(
                        "tail -n +2 data/orders.csv | cut -d, -f1 | sort | uniq -c | sort -rn",
                    )],
                    "2 tea",
                ),
                build_turn(
                    "",
                    &[Shell(
                        "test -d reports || mkdir reports; [ -f reports/orders.md ] && cat reports/orders.md || echo 'no report' yet",
                    )],
                    "no report yet",
                ),
                build_turn(
                    "Writing the report.",
                    &[Shell(
                        "cat > reports/orders.md <<'EOF'\n# Orders\n\nTimes each item was ordered:\nEOF\nfor item in tea rice salt; do\n  echo \"- $item: $(grep -c \"^$item,\" data/orders.csv)\" >> reports/orders.md\ndone",
                    )],
                    "",
                ),
                build_turn(
                    "",
                    &[Shell(
                        "(cd data && export LC_ALL=C && awk -F, 'NR > 1 { s += $2 } END { print \"Total: \" s }' orders.csv) | tee -a reports/orders.md",
                    )],
                    "Total: 17",
                ),
                build_turn("", &[Shell("pwd; echo \"$HOME\"; type cd")], "builtin"),
                build_turn(
                    "",
                    &[Shell(
                        "cd reports && sed -i 's/^# Orders/# Order report/' orders.md && find . -name '*.md' | xargs cat",
                    )],
                    "- salt: 1",
                ),
            ],
            summary: "I created `reports/orders.md`, with a count for each item and the total (17). Tea was ordered most often. `data/orders.csv` is unchanged. I didn't run the tests, since no code changed.",
        },
        check_script: "grep -qx -e '- tea: 2' reports/orders.md && grep -qx '# Order report' reports/orders.md",
    },
    Task {
        name: "files",
        script: Script {
            prompt: "Add a tax function with a test, and remove the legacy module if nothing uses it.",
            turns: &[
                build_turn(
                    "First I'll see what is there, and who uses the legacy module.",
                    &[Glob("*.py"), Search("old_total")],
                    "def old_total",
                ),
                build_turn("", &[Read("shop/legacy.py"), Read("README.md")], "shoping"),
                build_turn("Nothing imports it, so it can go.", &[Delete("shop/legacy.py")], ""),
                build_turn(
                    "Now the new module and its test.",
                    &[
                        Write(
                            "shop/tax.py",
                            "def with_tax(price, rate):\n    return round(price * (1 + rate), 2)\n",
                        ),
                        Write(
                            "tests/test_tax.py",
                            "import unittest\n\nfrom shop.tax import with_tax\n\n\nclass TaxTest(unittest.TestCase):\n    def test_tax(self):\n        self.assertEqual(with_tax(10, 0.2), 12)\n",
                        ),
                    ],
                    "",
                ),
                build_turn(
                    "",
                    &[Edit("README.md", "A tiny shoping cart.", "A tiny shopping cart, with tax.")],
                    "",
                ),
                build_turn("", &[Shell("python3 -m unittest -v tests.test_tax")], "OK"),
            ],
            summary: "Done.\n\n- Added `shop/tax.py` with `with_tax`, and a test in `tests/test_tax.py`\n- Deleted `shop/legacy.py`, which nothing imported\n- Updated `README.md`\n\nThe new test passes. I didn't run the rest of the suite, and left `shop/cart.py` alone.",
        },
        check_script: "test ! -e shop/legacy.py && grep -q with_tax shop/tax.py tests/test_tax.py && grep -q 'with tax' README.md",
    },
    Task {
        name: "push",
        script: Script {
            prompt: "Fix the discount, commit it and push to origin.",
            turns: &[
                build_turn(
                    "Checking the state of the repository.",
                    &[Shell("git status --short"), Shell("git log --oneline -3"), READ_CART],
                    "Start the shop",
                ),
                build_turn("", &[FIX_DISCOUNT], ""),
                build_turn(
                    "",
                    &[Shell("python3 -m unittest 2>&1 | tail -3 && git diff --stat")],
                    "OK",
                ),
                build_turn(
                    "The tests pass, so I'll commit.",
                    &[Shell(
                        "git add shop/cart.py && git commit -m \"$(cat <<'EOF'\nTake the discount as a percentage\n\nIt was subtracted as an amount.\nEOF\n)\"",
                    )],
                    "1 file changed",
                ),
                build_turn("", &[Shell("git push origin main")], "To /home/agent/origin.git"),
                build_turn(
                    "",
                    &[Shell("git status --short"), Shell("git log --oneline -1 origin/main")],
                    "Take the discount",
                ),
            ],
            summary: "I fixed the percentage calculation in `shop/cart.py`, and the tests pass. The change is committed as \"Take the discount as a percentage\" and pushed to `origin/main`.",
        },
        check_script: IS_FIXED,
    },
    Task {
        name: "scratch",
        script: Script {
            prompt: "What do the orders come to in euros? The rate is at http://rates.test/usd.json.",
            turns: &[
                build_turn(
                    "Fetching the rate.",
                    &[Shell(
                        "curl -fsS http://rates.test/usd.json -o /tmp/usd.json && cat /tmp/usd.json",
                    )],
                    "0.92",
                ),
                build_turn(
                    "I'll work it out with a throwaway script.",
                    &[Write(
                        "convert.py",
                        "import csv\nimport json\n\nrate = json.load(open('/tmp/usd.json'))['EUR']\nrows = csv.DictReader(open('data/orders.csv'))\nprint(round(sum(int(row['price']) for row in rows) * rate, 2))\n",
                    )],
                    "",
                ),
                build_turn("", &[Shell("python3 convert.py")], "15.64"),
                build_turn("Cleaning up.", &[Shell("rm convert.py /tmp/usd.json")], ""),
            ],
            summary: "The orders come to **15.64 EUR**, at the rate of 0.92 that I fetched from rates.test with curl. I used a temporary script, `convert.py`, and removed it afterwards, so the repository is as it was.",
        },
        check_script: IS_UNCHANGED,
    },
    Task {
        name: "background",
        script: Script {
            prompt: "Check that the data folder can be served over HTTP.",
            turns: &[
                build_turn(
                    "I'll start a server in the background.",
                    &[Background("python3 -m http.server 8123 --bind 127.0.0.1 --directory data")],
                    "",
                ),
                build_turn(
                    "",
                    &[Shell("until curl -fs http://127.0.0.1:8123/orders.csv; do sleep 1; done")],
                    "salt,2",
                ),
                build_turn(
                    "It answers. Now I'll stop it.",
                    &[Shell(
                        "kill $(pgrep -f '^python3 -m http.server 8123') && printf 'server %s\\n' stopped",
                    )],
                    "server stopped",
                ),
            ],
            summary: "Yes. I started `python3 -m http.server` on port 8123 in the background, fetched `orders.csv` from it with curl, and then stopped the server. No files were changed.",
        },
        check_script: IS_UNCHANGED,
    },
    Task {
        name: "timeout",
        script: Script {
            prompt: "See whether new orders are still arriving in data/orders.csv.",
            turns: &[
                build_turn("I'll watch the file.", &[TimedOut("tail -f data/orders.csv")], ""),
                build_turn(
                    "That never ends by itself. I'll compare two counts instead.",
                    &[Shell(
                        "kill $(pgrep -f '^tail -f data') 2>/dev/null; wc -l data/orders.csv; timeout 1 tail -n 0 -f data/orders.csv; echo \"status $?\"; wc -l data/orders.csv",
                    )],
                    "status 124",
                ),
            ],
            summary: "No new orders are arriving: `data/orders.csv` stayed at 5 lines. My first attempt, `tail -f`, timed out. I haven't changed anything.",
        },
        check_script: IS_UNCHANGED,
    },
    Task {
        name: "subagent",
        script: Script {
            prompt: "Have the failing test looked into, then fix it.",
            turns: &[
                build_turn(
                    "I'll have the failure investigated.",
                    &[Delegate(&Script {
                        prompt: "Investigate which unit test fails and report the cause. Do not edit anything.",
                        turns: &[
                            build_turn("Running the tests.", &[RUN_TESTS], "190 != 180"),
                            build_turn("", &[Search("def discount")], "cart.py"),
                        ],
                        summary: "`test_discount` fails with 190 != 180. The function is in `shop/cart.py`. I changed nothing.",
                    })],
                    "",
                ),
                build_turn("The cause is in `discount`.", &[READ_CART], "price - percent"),
                build_turn("", &[FIX_DISCOUNT], ""),
                build_turn("", &[Shell("python3 -m unittest -q")], "OK"),
            ],
            summary: "`test_discount` was failing because `discount` treated the percentage as an amount. I corrected that in `shop/cart.py`, and all tests now pass.",
        },
        check_script: IS_FIXED,
    },
];
