test: square
	./square | grep 144

square: square.c
