public class SquaresTest {
    @org.junit.Test
    public void squares() {
        org.junit.Assert.assertEquals(9, Squares.square(3));
    }
}
