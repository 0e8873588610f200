<View>
  <View style="display: flex; justify-content: space-between; align-items: baseline">
    <Labels name="label" toName="image" strokeWidth="2" opacity="0.07">
      <Label value="cane_segment" background="#e6194b" hotkey="1"/>
      <Label value="cane_top" background="#4363d8" hotkey="2"/>
      <Label value="cane_leaves" background="#f58231" hotkey="3"/>
      <Label value="cane_root" background="#f032e6" hotkey="4"/>
    </Labels>
    <Choices name="completeness" toName="image" choice="multiple">
      <Choice value="partly labelled" hotkey="0"/>
    </Choices>
  </View>
  <Image name="image" value="$image" zoom="true" zoomControl="true"/>
  <KeyPoint name="point" toName="image" smart="true" smartOnly="true" strokeWidth="4"/>
  <Rectangle name="box" toName="image" smart="true" smartOnly="true" canRotate="false"/>
  <Polygon name="polygon" toName="image" smart="false"/>
  <Rectangle name="labelled_area" toName="image" smart="false" smartOnly="true" canRotate="false"
             strokeColor="#ffffff" strokeWidth="3" opacity="0"/>
</View>
