import sys

from matplotlib import pyplot

pyplot.plot([0, 1, 4, 9])
pyplot.title("Squares")
pyplot.savefig(sys.argv[1])
