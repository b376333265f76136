import sys

import pandas

print(pandas.read_csv(sys.stdin).groupby("fruit").sum().to_csv())
