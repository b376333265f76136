from multiprocessing import Pool


def square(number: int) -> int:
    return number * number


def squares(count: int) -> list[int]:
    with Pool(2) as pool:
        return pool.map(square, range(count))


if __name__ == "__main__":
    print(squares(5))
